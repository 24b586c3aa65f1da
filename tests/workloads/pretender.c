// pretender MODE SECONDS: has the symbols of CPython 3.11, and a chain of frames in which `outer`
// has called `inner`. Each mode but `honest` and `sleeping` damages it. Link it with -rdynamic.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <pthread.h>
#include <unistd.h>

#include "burn.h"

#ifndef VERSION
#define VERSION 0x030b02f0
#endif

typedef uintptr_t word;

const word Py_Version = VERSION;
void PyEval_EvalFrameEx(void) {}
void PyUnicode_RichCompare(void) {}
word _PyRuntime[8], PyCode_Type[32] = {[3] = 1}, PyBytes_Type[32] = {[3] = 2}, PyUnicode_Type[32] = {[3] = 3};

static word *object(word *type, word size) {
    word *new = calloc(32, sizeof(word));
    new[1] = (word)type;
    new[2] = size;
    return new;
}

static word *text(const char *characters) {
    word *new = object(PyUnicode_Type, strlen(characters));
    new[4] = 0x64; // compact ASCII
    strcpy((char *)&new[6], characters);
    return new;
}

static word *frame(word *name, word *previous) {
    word *code = object(PyCode_Type, 1), *lines = object(PyBytes_Type, 2), *new = object(0, 0);
    memcpy(&lines[4], "\xe8\x04", 2); // one instruction, two lines down
    code[9] = 5;
    code[14] = (word)text("pretended.py");
    code[16] = (word)name;
    code[17] = (word)lines;
    new[4] = (word)code;
    new[6] = (word)previous;
    new[7] = (word)&code[23];
    new[8] = previous ? 0 : 1ul << 32; // is_entry
    return new;
}

__attribute__((noinline)) void _PyEval_EvalFrameDefault(const char *mode, double seconds) {
    static word interpreter[4], state[24], root[3];
    word *name = text("inner"), *outer = frame(text("outer"), 0), *inner = frame(name, outer);
    if (!strcmp(mode, "looping")) {
        outer[6] = (word)inner;
        outer[8] = 0;
    } else if (!strcmp(mode, "endless")) {
        for (int i = 0; i < 20000; i++) inner = frame(name, inner);
    } else if (!strcmp(mode, "huge")) {
        strcpy((char *)&name[6], "a secret");
        name[2] = 1ul << 40;
    } else if (!strcmp(mode, "untyped")) {
        strcpy((char *)&name[6], "a secret");
        name[1] = (word)PyBytes_Type;
        name[2] = 8;
    } else if (!strcmp(mode, "dangling")) {
        inner[6] = 4096;
    } else if (!strcmp(mode, "threadless")) {
        state[1] = (word)state;
    }
    volatile word cframe[3] = {0, (word)inner, (word)root};
    state[7] = strcmp(mode, "threadless") ? (word)cframe : 0;
    state[19] = (word)pthread_self();
    interpreter[2] = (word)state;
    PyUnicode_Type[25] = (word)PyUnicode_RichCompare;
    _PyRuntime[5] = (word)interpreter;
    if (!strcmp(mode, "sleeping")) {
        for (int i = 0; i < 10; i++) usleep(seconds * 1e5);
    } else {
        burn(seconds);
    }
    _PyRuntime[5] = state[7] = 0;
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    _PyEval_EvalFrameDefault(arguments[1], atof(arguments[2]));
    return 0;
}
