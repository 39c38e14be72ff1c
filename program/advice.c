#include "program/executable.h"

const char *executable_memory_advice(Context *context, const Executable *executable) {
    Text text = {.context = context};
    if (executable_has_step(executable, STEP_CUDNN_ATTENTION_GRAD) && !executable->strategy.atomics)
        text_add(&text, "; --atomics or --no-tuning cudnn saves the workspace of cuDNN's gradient");
    if (executable_keeps_rounded_weights(executable))
        text_add(&text, "; --no-tuning rounded-weights saves 2 bytes for each weight");
    return text_string(&text);
}
