#include "runtime/io/tensors.h"
#include "tests/io/files.h"

#define HEADER(descr, order, shape) \
    "{'descr': " descr ", 'fortran_order': " #order ", 'shape': " shape ", }\n"

static const struct {
    int version;
    const char *header;
    Bytes data;
    const char *shape;
    float values[6];
} arrays[] = {
    {1, HEADER("'|u1'", True, "(2, 3)"), LITERAL("\1\4\2\5\3\6"), "[2, 3]", {1, 2, 3, 4, 5, 6}},
    {2, HEADER("'>i2'", False, "(2,)"), LITERAL("\1\0\xFF\xFE"), "[2]", {256, -2}},
    {3, HEADER("'|b1'", True, "(2,)"), LITERAL("\0\1"), "[2]", {0, 1}},
    {1, HEADER("'>f4'", True, "()"), LITERAL("\x3F\xC0\0\0"), "[]", {1.5f}},
    {1, HEADER("'>f8'", False, "(1L, 1L)"), LITERAL("\xC0\4\0\0\0\0\0\0"), "[1, 1]", {-2.5f}},
    {1, HEADER("'<i8'", True, "(3, 0)"), LITERAL(""), "[3, 0]", {0}},
    {1, "{\"shape\":(1,),\"fortran_order\":False,\"descr\":\"<f2\"}", LITERAL("\0\x3C"), "[1]", {1}},
};

TEST(an_array_loads_and_saves) {
    TensorSet *set = tensor_set_create(test_context);
    tensor_set_add_npy(set, "t", write_npy("a.npy", arrays[_i].version, arrays[_i].header, arrays[_i].data));
    tensor_set_save_like(test_context, set, NULL, scratch_path("saved"), "");
    const TensorSet *sets[] = {set, open_safetensors(scratch_path("saved"))};
    for (int i = 0; i < COUNT_OF(sets); i++) {
        const StoredTensor *tensor = tensor_set_find(sets[i], "t");
        ck_assert_str_eq(extents_text(test_context, &tensor->extents), arrays[_i].shape);
        const float *values = read_all(tensor, DTYPE_F32);
        for (int64_t j = 0; j < extents_elements(&tensor->extents); j++)
            ck_assert(values[j] == arrays[_i].values[j]);
    }
    ck_assert_str_eq(notices(), "");
}

static void try_npy(Context *context, void *path) {
    tensor_set_add_npy(tensor_set_create(context), "t", path);
}

static const char *npy_error(const char *path) {
    const char *error = thrown_by(try_npy, (void *)path);
    assert_contains(error, path);
    return error;
}

static const struct {
    const char *header, *error;
} refused[] = {
    {HEADER("'|O'", False, "(1,)"), "object array"},
    {HEADER("[('a', '<i4')]", False, "(1,)"), "structured array"},
    {HEADER("'<c8'", False, "(1,)"), "type '<c8'"},
    {HEADER("'<f4'", False, "(3,)"), "is truncated"},
    {HEADER("'<f4'", False, "(-1,)"), "expected a size"},
    {HEADER("'<f4'", False, "(99999999999999999999,)"), "expected a size"},
    {HEADER("'<f4'", False, "(4294967296, 4294967296)"), "overflows"},
    {HEADER("'<f4'", False, "(1,1,1,1,1,1,1,1,1,1,1)"), "more axes"},
    {HEADER("'<f4'", 0, "(1,)"), "True or False"},
    {"{'descr': '<f4', 'shape': (1,)}", "lacks 'fortran_order'"},
    {"{'shape': (1,), 'shape': (1,)}", "repeated"},
    {"{'descr': '<f4", "quoted text"},
    {"", "expected {"},
};

TEST(a_bad_header_is_named) {
    assert_contains(npy_error(write_npy("a.npy", 1, refused[_i].header, (Bytes){NULL, 8})),
                    refused[_i].error);
}

TEST(other_files_are_named) {
    assert_contains(npy_error(write_npy("a", 4, "{}", (Bytes){NULL, 0})), "version 4");
    assert_contains(npy_error(write_bytes("a", (Bytes)LITERAL("PK\3\4\0\0arr_0.npy"))), ".npz");
    assert_contains(npy_error(write_bytes("a", (Bytes)LITERAL("\x93NUMPY\1\0\x76\0{"))), "truncated");
    assert_contains(npy_error(write_safetensors("a", "{}", (Bytes){NULL, 0})), "looks like safetensors");
}

TEST(bytes_after_the_array_get_a_notice) {
    open_npy(write_npy("a.npy", 1, HEADER("'<f4'", False, "()"), (Bytes){NULL, 9}));
    assert_contains(notices(), "ignoring 5 bytes");
}

TEST(a_position_in_fortran_order_is_the_users) {
    const float columns[] = {0, 0, 0, 0, 0.5f, 0};
    const StoredTensor *tensor =
        open_npy(write_npy("a.npy", 1, HEADER("'<f4'", True, "(2, 3)"), BYTES_OF(columns)));
    assert_contains(read_error(tensor, DTYPE_I64), "at [0, 2] is 0.5");
}

void add_tests(TCase *tests) {
    ADD_ROW_TESTS(tests, an_array_loads_and_saves, arrays);
    ADD_ROW_TESTS(tests, a_bad_header_is_named, refused);
    tcase_add_test(tests, other_files_are_named);
    tcase_add_test(tests, bytes_after_the_array_get_a_notice);
    tcase_add_test(tests, a_position_in_fortran_order_is_the_users);
}
