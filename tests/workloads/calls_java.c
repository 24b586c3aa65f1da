// A native method that calls Java back. It goes by JNI's numbers for its functions, and so needs no JDK.

enum { GET_STATIC_METHOD_ID = 113, CALL_STATIC_VOID_METHOD = 141 };

typedef void *(*Function)(void *env, void *type, void *argument, ...);

static volatile int calls;

void Java_Scenes_callBack(Function **env, void *scenes) {
    static void *method;
    if (!method) method = (*env)[GET_STATIC_METHOD_ID](env, scenes, "calledBack", "()V");
    (*env)[CALL_STATIC_VOID_METHOD](env, scenes, method);
    calls++;
}
