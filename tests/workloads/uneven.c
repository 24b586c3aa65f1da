/* uneven MODE SECONDS: burns in deep_leaf, 40 frames down, and in shallow_leaf, 2 frames down.
   one: both under left. two: the deep work is also done under right, which looks just like left
   but is never seen with a shallow stack; under right the leaf is right_leaf. */
#include "modes.h"

#define APART __attribute__((noipa))
typedef void Leaf(void);

APART void shallow_leaf(void) { burn(0.005); KEEP_FRAME(); }
APART void deep_leaf(void) { burn(0.005); KEEP_FRAME(); }
APART void right_leaf(void) { burn(0.005); KEEP_FRAME(); }

APART void descend(int depth, Leaf *leaf) {
    if (depth > 1) descend(depth - 1, leaf);
    else leaf();
    KEEP_FRAME();
}

APART void left(int depth, Leaf *leaf) { descend(depth, leaf); KEEP_FRAME(); }
APART void right(int depth, Leaf *leaf) { descend(depth, leaf); KEEP_FRAME(); }

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    FOR_SECONDS(atof(argv[2])) {
        left(2, shallow_leaf);
        left(40, deep_leaf);
        if (MODE("two")) right(40, right_leaf);
    }
}
