/* late_filter: loads a BPF program named loaded_later, attaches it to nothing, and has the kernel
   run it on a made-up packet for a while. */
#include <linux/bpf.h>
#include <sys/syscall.h>
#include <unistd.h>
#include "burn.h"

#define LENGTH 1000

int main(void) {
    static struct bpf_insn code[LENGTH] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1}};
    for (int i = 1; i < LENGTH; i++) code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL, .imm = 3};
    code[LENGTH - 1] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};
    static union bpf_attr load, run;
    load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
    load.insns = (long)code;
    load.insn_cnt = LENGTH;
    load.license = (long)"Dual MIT/GPL";
    __builtin_strcpy(load.prog_name, "loaded_later");
    static char packet[64];
    run.test.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    run.test.data_in = (long)packet;
    run.test.data_size_in = sizeof packet;
    run.test.repeat = 10000;
    while (thread_seconds() < 0.3)
        if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run)) return 1;
    /* Its name goes when it does. */
    usleep(500000);
}
