#include "tests/planner/planned.h"

#include "api/internal.h"
#include "support/file.h"

const char *unpinned(const char *path) {
    Bytes bytes =
        file_read(test_context, format_string(test_context, PROJECT_FOLDER "/%s", path), MAX_SOURCE_BYTES);
    char *text = format_string(test_context, "%.*s", (int)bytes.length, (const char *)bytes.data);
    char *lines = strstr(text, "\nshard ");
    if (lines)
        lines[1] = '\0';
    return text;
}

const char *styles_of(shardc_model *model) {
    Text text = {.context = test_context};
    VEC_EACH (layer, &model->loaded->sharded->model->layers)
        if ((*layer)->kind != LAYER_NORM)
            text_printf(&text, "%s%s", text.length ? " " : "", style_name((*layer)->style.kind));
    return text_string(&text);
}

const char *refusal(int status, const char *text, const char *options) {
    shardc_model *model = NULL;
    shardc_error *error = shardc_model_from_text("test.sg", text, make_options(options), &model);
    ck_assert_msg(error, "%s was accepted", options);
    ck_assert_int_eq(shardc_error_status(error), status);
    return message_of(error);
}
