// v8_pretender SECONDS: has the symbols of Node 20's V8, but no heap. Link it with -rdynamic.
#include <stdlib.h>

#include "burn.h"

#ifndef MAJOR
#define MAJOR 11
#endif

int _ZN2v88internal7Version6major_E = MAJOR, _ZN2v88internal7Version6minor_E = 3;
const char *volatile _ZN2v88internal7Version15version_string_E = "pretended";

int v8dbg_SmiTag, v8dbg_FirstContextType, v8dbg_LastContextType, v8dbg_CodeKindBaseline,
    v8dbg_type_JSFunction__, v8dbg_type_ByteArray__, v8dbg_type_SharedFunctionInfo__,
    v8dbg_type_ScopeInfo__, v8dbg_type_Script__, v8dbg_type_DebugInfo__, v8dbg_type_BytecodeArray__,
    v8dbg_type_InterpreterData__, v8dbg_type_Code__, v8dbg_class_JSFunction__shared__,
    v8dbg_class_SharedFunctionInfo__name_or_scope_info__, v8dbg_class_SharedFunctionInfo__script,
    v8dbg_class_SharedFunctionInfo__flags__, v8dbg_scopeinfo_idx_first_vars,
    v8dbg_class_BytecodeArray__data__, v8dbg_class_InstructionStream__instruction_start__,
    v8dbg_DeoptimizationDataLiteralArrayIndex, v8dbg_DeoptimizationDataOptimizationIdIndex,
    v8dbg_DeoptimizationDataSharedFunctionInfoIndex, v8dbg_DeoptimizationDataInliningPositionsIndex;

int main(int count, char **words) {
    // The kernel reads only what is resident.
    if (count != 2 || !_ZN2v88internal7Version15version_string_E) return 1;
    burn(atof(words[1]));
}
