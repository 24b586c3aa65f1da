/* The variable through which OpenTelemetry's SDKs publish a thread's context. A large PADDING keeps
   a library that is loaded late out of the static TLS. */
#ifndef PADDING
#define PADDING 24
#endif

__thread char before[PADDING] = {1};
__thread void *otel_thread_ctx_v1;
__thread char after[5];

void attach(void *record) {
    before[1]++;
    after[1]++;
    otel_thread_ctx_v1 = record;
}
