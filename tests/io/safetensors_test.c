#include "runtime/io/tensors.h"
#include "support/file.h"
#include "tests/io/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#define ENTRY(name, type, shape, begin, end) \
    "'" name "':{'dtype':'" type "','shape':" shape ",'data_offsets':[" #begin "," #end "]}"

static const char *write_mixed(void) {
    static const char header[] = "{" ENTRY("scalar", "F32", "[]", 3, 7) ",'__metadata__':{'k':'v'}," //
        ENTRY("empty", "F64", "[2,0]", 3, 3) "," ENTRY("mask", "BOOL", "[3]", 0, 3) ","              //
        ENTRY("tiny", "F8_E4M3", "[2]", 7, 9) "," ENTRY("deep", "I16", "[1,1,1,1,1,1,1,1,1,1,2]", 9, 13) "} ";
    return write_safetensors("mixed.safetensors", header,
                             (Bytes)LITERAL("\1\0\1\0\0\xC0\x3F"
                                            "ab"
                                            "cdef"));
}

static void assert_mixed(const TensorSet *set) {
    ck_assert_int_eq(tensor_set_count(set), 5);
    const StoredTensor *scalar = tensor_set_find(set, "scalar"), *empty = tensor_set_find(set, "empty");
    ck_assert_int_eq(scalar->extents.rank, 0);
    ck_assert(*(float *)read_all(scalar, DTYPE_F32) == 1.5f);
    ck_assert_str_eq(extents_text(test_context, &empty->extents), "[2, 0]");
    read_all(empty, DTYPE_F32);
    ck_assert(tensor_is_float(test_context, empty));
    ck_assert(!tensor_is_float(test_context, tensor_set_find(set, "mask")));
    const int64_t *mask = read_all(tensor_set_find(set, "mask"), DTYPE_I32);
    ck_assert(mask[0] == 1 && mask[1] == 0 && mask[2] == 1);
    assert_contains(read_error(tensor_set_find(set, "tiny"), DTYPE_F32), "has the type F8_E4M3");
    assert_contains(read_error(tensor_set_find(set, "deep"), DTYPE_I64), "has 11 axes");
}

TEST(odd_tensors_load_and_unreadable_ones_wait) {
    assert_mixed(open_safetensors(write_mixed()));
}

TEST(header_lengths_that_look_like_magic_numbers_load) {
    static const int lengths[] = {0x0280, '<', '{', 0x088B1F};
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        const char *header =
            format_string(test_context, "%-*s", lengths[i], "{" ENTRY("html", "U8", "[]", 0, 1) "}");
        ck_assert_int_eq(tensor_set_count(open_safetensors(write_safetensors("a", header, (Bytes){NULL, 1}))),
                         1);
    }
}

static const struct {
    const char *header;
    size_t data_bytes;
    const char *error;
} damaged[] = {
    {"{" ENTRY("a", "F32", "[2]", 0, 8) "}", 7, "is truncated"},
    {"{" ENTRY("a", "F32", "[2]", 0, 8) "}", 11, "3 bytes follow its last tensor"},
    {"{" ENTRY("a", "F32", "[2]", 0, 8) "," ENTRY("b", "F32", "[2]", 4, 12) "}", 12, "'b' overlaps 'a'"},
    {"{" ENTRY("a", "F32", "[2]", 0, 8) "," ENTRY("b", "F32", "[]", 12, 16) "}", 16,
     "'b' follows a gap of 4"},
    {"{" ENTRY("a", "F32", "[]", 0, 4) "," ENTRY("a", "F32", "[]", 4, 8) "}", 8, "duplicate"},
    {"{" ENTRY("a", "F32", "[3]", 0, 8) "}", 8, "F32[3], which takes 12 bytes, but its offsets span 8"},
    {"{" ENTRY("a", "F32", "[4611686018427387904,4]", 0, 0) "}", 0, "overflows"},
    {"{" ENTRY("a", "F32", "[4611686018427387904,4,0]", 0, 0) "}", 0, "overflows"},
    {"{" ENTRY("a", "F4", "[]", 0, 9223372036854775807) "}", 0, "is truncated"},
    {"{" ENTRY("a", "U8", "[]", 0, 18446744073709551615) "}", 0, "too big"},
    {"{" ENTRY("a", "F32", "[]", 4, 0) "}", 4, "data_offsets"},
    {"{" ENTRY("a", "F32", "[]", -4, 0) "}", 4, "data_offsets"},
    {"{" ENTRY("a", "F32", "[-1]", 0, 4) "}", 4, "shape"},
    {"{" ENTRY("a", "F32", "[1.0]", 0, 4) "}", 4, "shape"},
    {"{" ENTRY("a", "F32", "1", 0, 4) "}", 4, "shape"},
    {"{'a':3}", 0, "'a' has no dtype"},
    {"{'a':", 0, "not valid JSON"},
    {"{'a' 3}", 0, "not valid JSON"},
    {"{3:3}", 0, "a key and ':' expected"},
    {"{'__metadata__':{}", 0, "',' or '}' expected"},
    {"{'__metadata__':{},}", 0, "not valid JSON"},
    {"{'__metadata__':{}}}", 0, "text follows the object"},
    {"{'__metadata__':{},'__metadata__':{}}", 0, "duplicate"},
    {"{'__metadata__':{'}\\'':'é,'},\n'é':x}", 0, "(line 2, column 5)"},
    {"[]", 0, "not a JSON object"},
};

TEST(a_damaged_file_is_named) {
    const char *error = safetensors_error(
        write_safetensors("bad.safetensors", damaged[_i].header, (Bytes){NULL, damaged[_i].data_bytes}));
    assert_contains(error, "bad.safetensors");
    assert_contains(error, damaged[_i].error);
}

static const struct {
    Bytes content;
    const char *error;
} lookalikes[] = {
    {LITERAL(""), "is empty"},
    {LITERAL("abc"), "is truncated"},
    {LITERAL("\x40\0\0\0\0\0\0\0{\"a\""), "is truncated"},
    {LITERAL("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"), "a Git LFS pointer"},
    {LITERAL("version https://git-lfs.github.com/spec/v1\r\n"), "git lfs pull"},
    {LITERAL("\n<!DOCTYPE html><title>Sign in</title>"), "an HTML page"},
    {LITERAL("\x93NUMPY\1\0v\0{'descr'"), ".npy array"},
    {LITERAL("PK\3\4\x14\0\0\0\0\0notes.txt"), "a zip archive"},
    {LITERAL("PK\3\4\0\0\x08\x08\0\0archive/data.pkl"), "pickled"},
    {LITERAL("\x80\2\x8A\x0Al\xFC\x9C\x46\xF9"), "pickled"},
    {LITERAL("GGUF\3\0\0\0\1"), "GGUF"},
    {LITERAL("\x1F\x8B\x08\0\1\2\3\4\0"), "gzip"},
    {LITERAL("Entry not found"), "is not a safetensors file"},
    {LITERAL("\0\0\0\0\0\0\0\0\0\0"), "is not a safetensors file"},
    {LITERAL("{\"weight_map\": {}}"), "must end in .json"},
};

TEST(another_kind_of_file_is_named) {
    const char *error = safetensors_error(write_bytes("other.safetensors", lookalikes[_i].content));
    assert_contains(error, "other.safetensors");
    assert_contains(error, lookalikes[_i].error);
}

TEST(a_pipe_or_an_absent_file_is_refused) {
    assert_contains(safetensors_error(scratch_path("pipe")), "No such file");
    ck_assert_int_eq(mkfifo(scratch_path("pipe"), 0600), 0);
    assert_contains(safetensors_error(scratch_path("pipe")), "is a pipe");
}

TEST(a_file_that_shrinks_after_opening_is_an_error) {
    const StoredTensor *tensor = stored_tensor("F32", "[4]", (Bytes){NULL, 16});
    ck_assert_int_eq(truncate(tensor->origin, 8), 0);
    assert_contains(read_error(tensor, DTYPE_F32), "t.safetensors was truncated");
}

TEST(data_past_4_gib_is_reached) {
    const char *path = write_safetensors("sparse.safetensors",
                                         "{" ENTRY("huge", "U8", "[5,1073741824]", 0, 5368709120) "," //
                                         ENTRY("small", "I16", "[2]", 5368709120, 5368709124) "}",
                                         (Bytes){NULL, 0});
    int descriptor = open(path, O_WRONLY);
    off_t huge_end = lseek(descriptor, 0, SEEK_END) + (INT64_C(5) << 30);
    ck_assert_int_eq(pwrite(descriptor, "\x2A\7\0\xFE\xFF", 5, huge_end - 1), 5);
    close(descriptor);
    const TensorSet *set = open_safetensors(path);
    ck_assert_mem_eq(read_all(tensor_set_find(set, "small"), DTYPE_I64), ((int64_t[]){7, -2}), 16);
    const StoredTensor *huge = tensor_set_find(set, "huge");
    Selection slice = selection_whole(test_context, &huge->extents);
    slice.axes[1].ranges = &(Range){1, (1 << 30) - 1};
    Extents extents = selection_extents(&slice);
    int64_t last[2] = {-1, -1};
    tensor_read(test_context, huge, &slice, extents_elements(&extents) - 2, 2, DTYPE_I64, last);
    ck_assert_mem_eq(last, ((int64_t[]){0, 42}), 16);
}

TEST(saving_gives_an_aligned_file_without_gaps) {
    TensorSet *set = tensor_set_create(test_context);
    tensor_set_add_memory(set, "hé\"", DTYPE_BF16, &(Extents){1, {1}}, &(uint16_t){0x3F80});
    tensor_set_add_memory(set, "none", DTYPE_F32, &(Extents){1, {0}}, NULL);
    tensor_set_add_memory(set, "id", DTYPE_I64, &(Extents){0}, &(int64_t){5});
    ck_assert_str_eq(tensor_set_origin(set), "memory");
    tensor_set_save_like(test_context, set, NULL, scratch_path("saved"), "");
    const char *header = "{'__metadata__':{'format':'pt'}," ENTRY("id", "I64", "[]", 0, 8) "," //
        ENTRY("none", "F32", "[0]", 8, 8) "," ENTRY("hé\\\"", "BF16", "[1]", 8, 10) "}";
    header = format_string(test_context, "%-*s", (int)(strlen(header) + 7) / 8 * 8, header);
    const char *path = write_safetensors("expected", header, (Bytes)LITERAL("\5\0\0\0\0\0\0\0\x80\x3F"));
    Bytes saved = file_read(test_context, scratch_path("saved"), 999),
          expected = file_read(test_context, path, 999);
    ck_assert_uint_eq(saved.length, expected.length);
    ck_assert_mem_eq(saved.data, expected.data, expected.length);
}

TEST(a_file_can_be_saved_over_itself) {
    const char *path = write_mixed();
    tensor_set_save_like(test_context, open_safetensors(path), NULL, path, "");
    assert_mixed(open_safetensors(path));
    Bytes saved = file_read(test_context, path, 999);
    ck_assert_ptr_nonnull(memmem(saved.data, saved.length, "cdef\1\0\1ab", 9));
}

static void save_named(Context *context, void *name) {
    TensorSet *set = tensor_set_create(context);
    tensor_set_add_memory(set, "x", DTYPE_F32, &(Extents){0}, &(float){1});
    tensor_set_add_memory(set, name, DTYPE_F32, &(Extents){0}, &(float){1});
    tensor_set_save_like(context, set, NULL, scratch_path("saved"), "");
}

TEST(a_bad_name_leaves_no_file) {
    assert_contains(thrown_by(save_named, "__metadata__"), "reserves");
    assert_contains(thrown_by(save_named, "\xFF"), "UTF-8");
    assert_contains(thrown_by(save_named, "x"), "'x' is given twice");
    ck_assert_int_ne(access(scratch_path("saved"), F_OK), 0);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, odd_tensors_load_and_unreadable_ones_wait);
    tcase_add_test(tests, header_lengths_that_look_like_magic_numbers_load);
    ADD_ROW_TESTS(tests, a_damaged_file_is_named, damaged);
    ADD_ROW_TESTS(tests, another_kind_of_file_is_named, lookalikes);
    tcase_add_test(tests, a_pipe_or_an_absent_file_is_refused);
    tcase_add_test(tests, a_file_that_shrinks_after_opening_is_an_error);
    tcase_add_test(tests, data_past_4_gib_is_reached);
    tcase_add_test(tests, saving_gives_an_aligned_file_without_gaps);
    tcase_add_test(tests, a_file_can_be_saved_over_itself);
    tcase_add_test(tests, a_bad_name_leaves_no_file);
}
