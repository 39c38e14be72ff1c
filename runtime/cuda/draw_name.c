// A build without the CUDA headers also has this, since it can compile a program for a GPU.
#include "runtime/device.h"

#include <inttypes.h>
#include <xxhash.h>

const char *draw_source_name(Context *context) {
    return format_string(context, "%016" PRIx64, XXH3_64bits(draw_source, strlen(draw_source)));
}

bool has_own_draws(Context *context, const Executable *executable) {
    return executable->draws.code.length && executable->draws.name &&
           strcmp(executable->draws.name, draw_source_name(context)) == 0;
}
