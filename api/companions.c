// The files that go along with a model's weights when they are trained or exported.
#include "api/internal.h"

#include "runtime/model_files.h"

#include <libgen.h>

enum { MAX_COMPANION_BYTES = 256 << 20 };

// A source or a program has the tokenizer of the folder whose weights it is given.
static const char *home_of(Context *context, const shardc_model *model, const TensorSet *weights,
                           const char *resumed) {
    if (model->folder || resumed)
        return model->folder ? model->folder : resumed;
    const char *origin = weights && tensor_set_count(weights) ? tensor_set_at(weights, 0)->origin : "";
    return model_part(context, origin) == PART_WEIGHTS ? dirname(format_string(context, "%s", origin)) : NULL;
}

const char *model_tokenizer(Context *context, const shardc_model *model, const TensorSet *weights,
                            const char *resumed) {
    const char *home = home_of(context, model, weights, resumed);
    Names names = home ? model_files(context, home) : (Names){0};
    VEC_EACH (name, &names)
        if (model_part(context, path_in(context, home, *name)) == PART_TOKENIZER)
            return path_in(context, home, *name);
    return NULL;
}

NamedFiles model_companions(Context *context, const shardc_model *model, const TensorSet *weights,
                            const char *resumed) {
    NamedFiles files = {0};
    const char *home = home_of(context, model, weights, resumed);
    Names names = home ? model_files(context, home) : (Names){0};
    VEC_EACH (name, &names) {
        const char *path = path_in(context, home, *name);
        ModelPart part = model_part(context, path);
        if (part == PART_TOKENIZER || part == PART_EXTRA)
            VEC_PUSH(context, &files, (NamedFile){*name, file_read(context, path, MAX_COMPANION_BYTES)});
    }
    return files;
}
