// A Node add-on whose callBack(f) works for a while, and then calls f. It uses rbp for data.
#include <stddef.h>

typedef void *handle;
extern int napi_get_cb_info(handle, handle, size_t *, handle *, handle *, void **);
extern int napi_call_function(handle, handle, handle, size_t, const handle *, handle *);
extern int napi_create_function(handle, const char *, size_t, handle (*)(handle, handle), void *,
                                handle *);
extern int napi_set_named_property(handle, handle, const char *, handle);

__attribute__((noinline)) static void native_work(void) {
    __asm__ volatile("mov $300000000, %%ebp; 1: dec %%ebp; jnz 1b" ::: "rbp", "cc");
}

static handle call_back(handle environment, handle call) {
    size_t count = 1;
    handle function, receiver, result;
    napi_get_cb_info(environment, call, &count, &function, &receiver, NULL);
    native_work();
    napi_call_function(environment, receiver, function, 0, NULL, &result);
    return result;
}

handle napi_register_module_v1(handle environment, handle exports) {
    handle function;
    napi_create_function(environment, "callBack", 8, call_back, NULL, &function);
    napi_set_named_property(environment, exports, "callBack", function);
    return exports;
}
