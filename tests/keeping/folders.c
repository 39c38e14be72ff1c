#include "tests/keeping/folders.h"

#include "support/file.h"

#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define LLAMA PROJECT_FOLDER "/tests/hub/folders/llama/model"

enum { LONGEST_FILE = 1 << 26, IDS = 400 };

void write_llama(void) {
    write_tensors("inputs", "input_ids: i64[1, 4] = 5 11 7 3");
    ck_assert_int_eq(mkdir("m", 0777), 0);
    Names names = folder_list(test_context, LLAMA);
    VEC_EACH (name, &names)
        file_write(test_context, TEXT("m/%s", *name),
                   file_read(test_context, TEXT(LLAMA "/%s", *name), LONGEST_FILE));
    scratch_file("m/tokenizer.json", "{}");
    uint16_t ids[IDS];
    for (int i = 0; i < IDS; i++)
        ids[i] = (uint16_t)(i * i % 53);
    file_write(test_context, "ids.bin", (Bytes){ids, sizeof ids});
    scratch_file(
        "rows.json",
        double_quoted(
            "{'compression_training': {'row_pruning': {'shared_parameters': {'enabled': true, "
            "'schedule_offset': 2, 'method': 'l1'}, 'different_groups': {'g': {'params': "
            "{'dense_ratio': 0.25}, 'modules': ['up_proj'], 'related_modules': [['down_proj']]}}}}}"));
}

const char *listing_of(const char *path, bool with_hidden) {
    if (!path_exists(path))
        return "absent";
    if (!path_is_folder(path)) {
        Bytes bytes = file_read(test_context, path, LONGEST_FILE);
        return TEXT("%llx", (unsigned long long)XXH3_64bits(bytes.data, bytes.length));
    }
    Text text = {.context = test_context};
    Names names = (with_hidden ? folder_list_all : folder_list)(test_context, path);
    VEC_EACH (name, &names)
        text_printf(&text, "%s(%s) ", *name, listing_of(TEXT("%s/%s", path, *name), with_hidden));
    return text_string(&text);
}

const char *text_of(const char *path) {
    return file_read(test_context, path, LONGEST_FILE).data;
}

int mode_of(const char *path) {
    struct stat status;
    ck_assert_msg(stat(path, &status) == 0, "%s is missing", path);
    return (int)(status.st_mode & ALLPERMS);
}
