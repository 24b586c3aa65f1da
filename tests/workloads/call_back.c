// A library through which an interpreter calls itself.
__attribute__((noinline)) void call_back(void (*function)(void)) {
    function();
    __asm__ volatile("");
}
