#include "tests/io/files.h"

#include <sys/stat.h>
#include <unistd.h>

#define INDEX "model.safetensors.index.json"

// A scalar for each letter of `tensors`, all holding `value`.
static void write_shard(const char *name, const char *tensors, char value) {
    Text header = {.context = test_context};
    for (int i = 0; tensors[i]; i++)
        text_printf(&header, "%s'%c':{'dtype':'U8','shape':[],'data_offsets':[%d,%d]}", i ? "," : "{",
                    tensors[i], i, i + 1);
    text_add(&header, "}");
    size_t count = strlen(tensors);
    write_safetensors(name, text_string(&header),
                      (Bytes){memset(allocate(test_context, count, 1), value, count), count});
}

static const char *write_index(const char *name, const char *weight_map) {
    return scratch_file(name, double_quoted(format_string(
                                  test_context, "\xEF\xBB\xBF{\r\n'weight_map': {%s}\r\n}\r\n", weight_map)));
}

static int64_t value_of(const char *path, const char *name) {
    return *(int64_t *)read_all(tensor_set_find(open_safetensors(scratch_path(path)), name), DTYPE_I64);
}

TEST(a_folder_has_an_order_of_preference) {
    write_shard("only.safetensors", "a", 1);
    scratch_file("._only.safetensors", "left by macOS");
    scratch_file("pytorch_model.bin", "");
    ck_assert_int_eq(value_of("", "a"), 1);
    write_shard("other.safetensors", "a", 2);
    assert_contains(safetensors_error(scratch_path("")),
                    "several .safetensors files (only.safetensors, other.safetensors)");
    write_shard("model.safetensors", "a", 3);
    ck_assert_int_eq(value_of(".", "a"), 3);
    write_index("unet.safetensors.index.json", "'a': 'other.safetensors'");
    ck_assert_int_eq(value_of("", "a"), 3);
    ck_assert_int_eq(unlink(scratch_path("model.safetensors")), 0);
    ck_assert_int_eq(value_of("", "a"), 2);
    write_index("vae.safetensors.index.json", "'a': 'other.safetensors'");
    assert_contains(safetensors_error(scratch_path("")), "several indexes");
    write_index(INDEX, "'a': 'only.safetensors'");
    ck_assert_int_eq(value_of("", "a"), 1);
    write_shard("model.safetensors", "a", 4);
    ck_assert_int_eq(value_of("", "a"), 4);
}

static const char *folder_with_weights_key(const char *value) {
    scratch_file("config.json", double_quoted(format_string(
                                    test_context, "\xEF\xBB\xBF{'transformers_weights': %s}\r\n", value)));
    return scratch_path("");
}

TEST(a_config_may_name_the_weights) {
    write_shard("model.safetensors", "a", 1);
    write_shard("ema.safetensors", "a", 2);
    write_index("ema.safetensors.index.json", "'a': 'ema.safetensors'");
    scratch_file("config.json", "// of another program");
    ck_assert_int_eq(value_of("", "a"), 1);
    static const char *const values[] = {"null", "'ema.safetensors'", "'ema.safetensors.index.json'"};
    for (int i = 0; i < COUNT_OF(values); i++) {
        folder_with_weights_key(values[i]);
        ck_assert_int_eq(value_of("", "a"), i ? 2 : 1);
    }
    assert_contains(safetensors_error(folder_with_weights_key("'gone.safetensors'")),
                    "transformers_weights names 'gone.safetensors', which is missing");
    assert_contains(safetensors_error(folder_with_weights_key("'../ema.safetensors'")), "within the folder");
    assert_contains(safetensors_error(folder_with_weights_key("'model.bin'")), "must name a .safetensors");
}

TEST(an_adapter_beside_the_weights_is_refused) {
    const char *name = _i ? "adapter_config.json" : "adapter_model.safetensors";
    write_shard("model.safetensors", "a", 1);
    scratch_file(name, "{}");
    assert_contains(safetensors_error(scratch_path("")),
                    format_string(test_context, "an adapter (%s)", name));
    ck_assert_int_eq(value_of("model.safetensors", "a"), 1);
}

TEST(a_folder_without_safetensors_says_what_it_has) {
    assert_contains(safetensors_error(scratch_path("")), "it holds nothing");
    scratch_file("config.json", "{}");
    assert_contains(safetensors_error(scratch_path("")), "it holds config.json");
    assert_contains(safetensors_error(scratch_path("config.json")), "no \"weight_map\"");
    scratch_file("pytorch_model.bin", "");
    assert_contains(safetensors_error(scratch_path("")), "only pickled weights (pytorch_model.bin)");
}

TEST(the_index_decides_between_shards) {
    write_shard("one", "abc", 1);
    write_shard("two..", "bcd", 2);
    write_index(INDEX, "'a': 'one', 'b': 'two..', 'c': 'one'");
    ck_assert_int_eq(value_of(INDEX, "b"), 2);
    ck_assert_int_eq(value_of(INDEX, "c"), 1);
    ck_assert_int_eq(value_of(INDEX, "d"), 2);
    ck_assert_int_eq(chdir(scratch_path("")), 0);
    ck_assert_str_eq(tensor_set_find(open_safetensors(INDEX), "a")->origin, "one");
}

TEST(links_of_a_download_cache_are_followed) {
    write_shard("blob1", "a", 7);
    write_index("blob2", "'a': 'part.safetensors'");
    ck_assert_int_eq(mkdir(scratch_path("snapshot"), 0700), 0);
    ck_assert_int_eq(symlink("../blob1", scratch_path("snapshot/part.safetensors")), 0);
    ck_assert_int_eq(symlink("../blob2", scratch_path("snapshot/" INDEX)), 0);
    ck_assert_int_eq(value_of("snapshot", "a"), 7);
}

static const struct {
    const char *weight_map, *error;
} bad_indexes[] = {
    {"'a': 'one', 'b': 'two'", "'two', which is missing"},
    {"'a': 'one', 'b': 'one'", "stale: it places tensor 'b' in one"},
    {"'a': '../one'", "outside its folder"},
    {"'a': 'x/../../one'", "outside its folder"},
    {"'a': '/one'", "outside its folder"},
    {"'a': 'one', 'a': 'one'", "duplicate"},
    {"'a': 1", "no file name for tensor 'a'"},
    {"'a': 'one',", "not valid JSON"},
};

TEST(a_bad_index_is_named) {
    write_shard("one", "a", 1);
    const char *error = safetensors_error(write_index(INDEX, bad_indexes[_i].weight_map));
    assert_contains(error, INDEX);
    assert_contains(error, bad_indexes[_i].error);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_folder_has_an_order_of_preference);
    tcase_add_test(tests, a_config_may_name_the_weights);
    tcase_add_loop_test(tests, an_adapter_beside_the_weights_is_refused, 0, 2);
    tcase_add_test(tests, a_folder_without_safetensors_says_what_it_has);
    tcase_add_test(tests, the_index_decides_between_shards);
    tcase_add_test(tests, links_of_a_download_cache_are_followed);
    ADD_ROW_TESTS(tests, a_bad_index_is_named, bad_indexes);
}
