// The seed for the fuzzing of interpreters' binaries: what is looked for in Ruby's, PHP's and Perl's.

#define OPAQUE __attribute__((noinline))

const char ruby_version[12] = "3.3.0", version_header[] = "X-Powered-By: PHP/8.2.0\r\n\r\n";
const char PL_version = 36;
long rb_cObject, executor_globals[64];
__thread long PL_current_context;
void (*PL_runops)(void);

static __thread long *volatile context;
static volatile struct {
    int count;
    long table, names;
} symbols;

__attribute__((constructor)) static void start(void) { symbols.count = 1; }

long rb_current_receiver(void) { return *context; }
long rb_id2str(int id) { return id < symbols.count ? symbols.names : 0; }
static OPAQUE long core(void) { return symbols.table; }
static OPAQUE long outer(void) { return core() + 1; }
long rb_iseq_eval(void) { return outer() + 1; }

void execute_ex(void (*handler)(void)) { handler(); }

static OPAQUE long catcher(void) { return PL_runops(), PL_current_context; }
long Perl_pp_entertry(void) { return catcher() + 1; }
