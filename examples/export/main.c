/* lanewise export shift.py -o libshift.so
 * cc main.c -L. -lshift -Wl,-rpath,'$ORIGIN' -o main && ./main */
#include <stdio.h>

#include "libshift.h"

int main(void) {
    double values[] = {1, 2, 3};
    int64_t shape[] = {3}, count;
    DLTensor x = {
        .data = values, .device = {kDLCPU, 0}, .ndim = 1, .dtype = {kDLFloat, 64, 1}, .shape = shape,
    };

    shift_context *context = shift_context_create(2, NULL); /* Two threads, and libc's memory. */
    if (!context || shift_twice_call(context, 0.25, &x, &count) != 0) {
        fprintf(stderr, "%s\n", shift_last_error());
        return 1;
    }
    printf("%d values: %g %g %g\n", (int)count, values[0], values[1], values[2]);

    if (shift_twice_call(context, -1, &x, &count) != 0) printf("%s\n", shift_last_error());
    shift_context_destroy(context);
    return 0;
}
