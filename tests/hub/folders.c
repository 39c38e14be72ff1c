#include "tests/hub/folders.h"

#include "support/json.h"

#include <sys/stat.h>

const char *hub_file(const char *family, const char *name) {
    return format_string(test_context, PROJECT_FOLDER "/tests/hub/folders/%s/%s", family, name);
}

const char *continuation_of(const char *family) {
    return file_read(test_context, hub_file(family, "continuation.txt"), 1000).data;
}

static void change_config(const char *path, const char *changes) {
    const char *text = double_quoted(changes);
    json_t *config = own_json(test_context, json_load_file(path, 0, NULL)), *value = NULL;
    const char *key = NULL;
    json_t *changed = parse_json_object(test_context, (Bytes){text, strlen(text)}, changes);
    json_object_foreach(changed, key, value) {
        bool removes = json_is_string(value) && strcmp(json_string_value(value), "absent") == 0;
        ck_assert_int_eq(removes ? json_object_del(config, key) : json_object_set(config, key, value), 0);
    }
    ck_assert_int_eq(json_dump_file(config, path, JSON_INDENT(2)), 0);
}

const char *copy_folder(const char *family, const char *name, const char *changes) {
    const char *from = hub_file(family, "model"), *to = scratch_path(name);
    for (const char *end = to; *end;) {
        end = strchrnul(end + 1, '/');
        mkdir(format_string(test_context, "%.*s", (int)(end - to), to), 0700);
    }
    Names files = folder_list(test_context, from);
    VEC_EACH (file, &files)
        file_write(test_context, path_in(test_context, to, *file),
                   file_read(test_context, path_in(test_context, from, *file), 1 << 20));
    change_config(path_in(test_context, to, "config.json"), changes);
    return to;
}
