// Runs Python's own command line from a program that has its own copies of two of Python's types.
int Py_BytesMain(int count, char **arguments);
extern char PyUnicode_Type[], PyCode_Type[];

__attribute__((noinline)) static int run_scripts(int count, char **arguments) {
    int status = Py_BytesMain(count, arguments);
    return status + (*(volatile char *)PyUnicode_Type & *(volatile char *)PyCode_Type & 0);
}

int main(int count, char **arguments) {
    return run_scripts(count, arguments) != 0;
}
