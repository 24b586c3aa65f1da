// Prints the row of agent/src/runtime/perl/offsets.txt for the Perl whose headers it is compiled
// with. A build without threads has the same headers, but for these macros.
#define _GNU_SOURCE
#include <config.h>
// The C library that it was built with may have had this header.
#undef I_XLOCALE
#ifdef WITHOUT_THREADS
#undef USE_ITHREADS
#undef USE_THREADS
#undef USE_REENTRANT_API
#undef MULTIPLICITY
#endif
#include <EXTERN.h>
#include <perl.h>
#include <stddef.h>
#include <stdio.h>

#define NUMBER(name, value) printf(" " #name "=%zu", (size_t)(value))
#define FIELD(name, type, field) NUMBER(name, offsetof(type, field))
#define SHARE(a, b) (offsetof(PERL_CONTEXT, a) == offsetof(PERL_CONTEXT, b))

_Static_assert(CXt_NULL == 0 && CXt_BLOCK == 2 && CXt_SUB == 9 && CXt_FORMAT == 10 &&
                   CXt_EVAL == 11 && CXp_TRYBLOCK == 0x40 && CXp_SUB_RE == 0x40 &&
                   CXp_MULTICALL == 0x10 && CXTYPEMASK == 0xf &&
                   PERLSI_SORT == 3 && SVf_OOK == 0x02000000 && SVt_PVFM == SVt_PVCV + 1 &&
                   offsetof(SV, sv_flags) == 12 && offsetof(HEK, hek_len) == 4 &&
                   offsetof(HEK, hek_key) == 8 && sizeof(PERL_CONTEXT) <= 128 &&
                   offsetof(PERL_SI, si_type) < 64 && offsetof(XPVCV, xcv_flags) < 128 &&
                   SHARE(blk_sub.retop, blk_eval.retop) && SHARE(blk_sub.cv, blk_format.cv) &&
                   SHARE(blk_sub.old_cxsubix, blk_eval.old_cxsubix),
               "the walker takes these for granted");

int main(void) {
#ifdef USE_ITHREADS
    printf("5.%dt", PERL_VERSION);
    FIELD(current_statement, PerlInterpreter, Icurcop);
    FIELD(current_stack, PerlInterpreter, Icurstackinfo);
    FIELD(current_op, PerlInterpreter, Iop);
    FIELD(statement_file, COP, cop_file);
#else
    printf("5.%d", PERL_VERSION);
    FIELD(statement_file, COP, cop_filegv);
#endif
    FIELD(stack_contexts, PERL_SI, si_cxstack);
    FIELD(stack_previous, PERL_SI, si_prev);
    FIELD(stack_top, PERL_SI, si_cxix);
    FIELD(stack_call, PERL_SI, si_cxsubix);
    FIELD(stack_type, PERL_SI, si_type);
    NUMBER(context_bytes, sizeof(PERL_CONTEXT));
    FIELD(context_statement, PERL_CONTEXT, blk_oldcop);
    FIELD(context_return, PERL_CONTEXT, blk_sub.retop);
    FIELD(context_caller, PERL_CONTEXT, blk_sub.old_cxsubix);
    FIELD(context_code, PERL_CONTEXT, blk_sub.cv);
    FIELD(context_required, PERL_CONTEXT, blk_eval.old_namesv);
    // It is a field of bits, and has no address.
    NUMBER(op_type, offsetof(OP, op_targ) + sizeof(PADOFFSET));
    FIELD(statement_line, COP, cop_line);
    NUMBER(next_statement, OP_NEXTSTATE);
    NUMBER(debugged_statement, OP_DBSTATE);
    NUMBER(leave_sub, OP_LEAVESUB);
    NUMBER(leave_lvalue_sub, OP_LEAVESUBLV);
    NUMBER(leave_eval, OP_LEAVEEVAL);
    NUMBER(leave_try, OP_LEAVETRY);
    NUMBER(returns, OP_RETURN);
    NUMBER(enter_try, OP_ENTERTRY);
    NUMBER(code_type, SVt_PVCV);
    NUMBER(glob_type, SVt_PVGV);
    NUMBER(hash_type, SVt_PVHV);
    FIELD(code_glob, XPVCV, xcv_gv_u);
    FIELD(code_package, XPVCV, xcv_stash);
    FIELD(code_file, XPVCV, xcv_file);
    FIELD(code_start, XPVCV, xcv_start_u);
    FIELD(code_flags, XPVCV, xcv_flags);
    NUMBER(is_named, CVf_NAMED);
    NUMBER(is_lexical, CVf_LEXICAL);
    NUMBER(is_xs, CVf_ISXSUB);
    FIELD(glob_name, XPVGV, xiv_u.xivu_namehek);
    FIELD(glob_package, XPVGV, xnv_u.xgv_stash);
#if PERL_VERSION >= 36
    FIELD(package_name, struct xpvhv_with_aux, xhv_aux.xhv_name_u);
    FIELD(package_name_count, struct xpvhv_with_aux, xhv_aux.xhv_name_count);
#else
    FIELD(hash_last_bucket, XPVHV, xhv_max);
    FIELD(package_name, struct xpvhv_aux, xhv_name_u);
    FIELD(package_name_count, struct xpvhv_aux, xhv_name_count);
#endif
}
