// Has HotSpot's tables and some generated code, and nothing else of it. Usage: VERSION | endless
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "burn.h"

typedef struct {
    const char *type, *name;
    uint64_t is_static, offset;
    void *address;
} Row;

static int version;
static Row rows[] = {{"Abstract_VM_Version", "_vm_major_version", 1, 0, &version}, {0}};

Row *gHotSpotVMStructs = rows, *gHotSpotVMTypes = rows + 1;
uint64_t gHotSpotVMStructEntryArrayStride = sizeof(Row), gHotSpotVMTypeEntryArrayStride = sizeof(Row),
         gHotSpotVMStructEntryTypeNameOffset = offsetof(Row, type),
         gHotSpotVMStructEntryFieldNameOffset = offsetof(Row, name),
         gHotSpotVMStructEntryIsStaticOffset = offsetof(Row, is_static),
         gHotSpotVMStructEntryOffsetOffset = offsetof(Row, offset),
         gHotSpotVMStructEntryAddressOffset = offsetof(Row, address),
         gHotSpotVMTypeEntryTypeNameOffset = offsetof(Row, type),
         gHotSpotVMTypeEntrySizeOffset = offsetof(Row, offset);

int main(int count, char **words) {
    version = atoi(words[count - 1]);
    if (version == 0) gHotSpotVMStructEntryArrayStride = 0;
    int rights = PROT_READ | PROT_WRITE | PROT_EXEC;
    if (mmap(NULL, 4096, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) return 1;
    burn(version ? 1 : 0.4);
    KEEP_FRAME();
    return 0;
}
