#include "codegen/lower.h"

#include <limits.h>
#include <sys/param.h>

// A buffer that is there when the segment starts may hold something from before.
void renew_lifetimes(Executable *executable, int first_step) {
    int end = executable->steps.count;
    VEC_EACH (buffer, &executable->buffers) {
        buffer->first_step = MIN(buffer->first_step, end);
        buffer->last_step = MIN(buffer->last_step, end);
    }
    for (int renews = 0; renews < 2; renews++) {
        for (int i = first_step; i < end; i++) {
            const Step *step = &executable->steps.items[i];
            VEC_EACH (address, &step->addresses) {
                Buffer *buffer = &executable->buffers.items[address->buffer];
                if (buffer->first_step > first_step)
                    buffer->first_step = renews ? MIN(buffer->first_step, i) : INT_MAX;
                buffer->last_step = renews ? MAX(buffer->last_step, MAX(i, step->needed_by - 1)) : i;
            }
        }
    }
}
