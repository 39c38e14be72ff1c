// Programs of both formats that are cut, changed or inconsistent, and what the reader of format 6 fills in.
#include "program/format.h"
#include "support/file.h"
#include "tests/harness.h"

#include <xxhash.h>

enum { HEAD_BYTES = PROGRAM_MAGIC_BYTES + sizeof(int64_t), FORMATS = 2 };

static Bytes fixture(const char *name) {
    return file_read(
        test_context,
        format_string(test_context, PROJECT_FOLDER "/tests/fixtures/programs/v6/%s.shardc", name),
        MAX_PROGRAM_BYTES);
}

static Executables decoded(const char *name) {
    return program_decode(test_context, "p", fixture(name));
}

static Bytes in_format(int index) {
    Executables program = decoded("packed-cpu");
    return index ? program_encode(test_context, &program) : fixture("packed-cpu");
}

static void decode(Context *context, void *bytes) {
    program_decode(context, "p", *(Bytes *)bytes);
}

static Bytes with_checksum(Context *context, const void *data, size_t length) {
    Text file = {.context = context};
    text_append(&file, data, length);
    text_append(&file, &(uint64_t){XXH3_64bits(data, length)}, sizeof(uint64_t));
    return (Bytes){file.bytes, file.length};
}

TEST(a_cut_or_changed_program_is_refused) {
    Bytes whole = in_format(_i);
    char *changed = duplicate(test_context, whole.data, whole.length, 1);
    for (size_t place = PROGRAM_MAGIC_BYTES; place < whole.length; place += place < 64 ? 1 : 211) {
        assert_contains(thrown_by(decode, &(Bytes){whole.data, place}), "p is damaged");
        changed[place] ^= 1;
        thrown_by(decode, &(Bytes){changed, whole.length});
        changed[place] ^= 1;
    }
}

// Past a correct hash, each field is still checked before it is used.
TEST(wrong_fields_are_refused_or_harmless_to_read) {
    Bytes whole = in_format(_i);
    char *changed = duplicate(test_context, whole.data, whole.length, 1);
    int refused = 0;
    for (size_t place = HEAD_BYTES; place < 12000; place += 13) {
        Context *trial = context_child(test_context);
        Bytes cut = with_checksum(trial, changed, place);
        assert_contains(thrown_by(decode, &cut), "p is damaged");
        changed[place] ^= 0x55;
        Bytes wrong = with_checksum(trial, changed, whole.length - sizeof(uint64_t));
        refused += context_try(trial, decode, &wrong) != STATUS_OK;
        changed[place] ^= 0x55;
        context_destroy(trial);
    }
    ck_assert_int_gt(refused, _i ? 300 : 400); // more of format 7 is text, where a change does no harm
}

TEST(other_versions_are_named) {
    Bytes whole = in_format(0);
    char *changed = duplicate(test_context, whole.data, whole.length, 1);
    for (int version = 1; version <= PROGRAM_VERSION + 1; version += version == 5 ? 3 : 1) {
        changed[PROGRAM_MAGIC_BYTES] = (char)version;
        Bytes other = with_checksum(test_context, changed, whole.length - sizeof(uint64_t));
        const char *message = thrown_by(decode, &other);
        assert_contains(message, format_string(test_context, "p has format version %d", version));
        assert_contains(message, version > PROGRAM_VERSION ? "upgrade shardc" : "compile it again");
    }
}

static void encode_and_decode(Context *context, void *program) {
    program_decode(context, "p", program_encode(context, program));
}

TEST(impossible_fields_are_refused) {
    Executables program = decoded("mesh-cuda");
    Executable *step = program.items[0];
    int *const fields[] = {&step->segments.items[0].end_step,
                           &step->controls,
                           &step->random,
                           &step->moments.items[0].buffer,
                           &step->moments.items[0].rank,
                           &step->moments.items[0].splits[MESH_DP].axis,
                           &step->parameters.items[0].sizes[0],
                           &step->parameters.items[0].bits,
                           &step->guards.items[0].input,
                           &step->buffers.items[0].last_step,
                           &step->kernels.items[0].block_threads,
                           &step->mesh.tp,
                           &step->steps.items[0].needed_by,
                           &step->steps.items[0].alternative,
                           &step->buffers.items[0].alternative,
                           &step->steps.items[0].sizes.items[0],
                           &step->steps.items[0].addresses.items[0].buffer};
    encode_and_decode(test_context, &program);
    for (int i = 0; i < COUNT_OF(fields); i++) {
        *fields[i] += 99999;
        assert_contains(thrown_by(encode_and_decode, &program), "p is damaged");
        *fields[i] -= 99999;
    }
    step->strategy.zero = 4;
    assert_contains(thrown_by(encode_and_decode, &program),
                    "p needs features that this shardc lacks: --zero 4;");
    step->strategy.zero = 3;
    step->segments.items[0].routine = ROUTINE_RUN;
    assert_contains(thrown_by(encode_and_decode, &program), "p is damaged");
    assert_contains(thrown_by(encode_and_decode, &(Executables){0}), "p is damaged");
}

// Each is a list of features and a record. Three features lead to the kind of a step, or to a union's member.
#define STEPS                   \
    "\0\17\13executables\0\0\0" \
    "\1\17\5steps\0\0\0"
#define CASE(text) \
    { text, sizeof(text) - 1 }
static const Bytes MALFORMED[] = {
    CASE("\1"
         "\0\2\13executables\0\0\0"
         "\1\0\0"),              // the wrong form
    CASE("\2" STEPS "\2\0\0"),   // a field outside its record
    CASE("\2" STEPS "\1\177\0"), // more items than bytes
    CASE("\1"
         "\1\0\1x\0\0\0"
         "\0"), // its own parent
    CASE("\1"
         "\0\4\1x\0\0\0"
         "\1\2\0"), // a text that is not there
    CASE("\1"
         "\0\0\1x\0\0\0"
         "\1\377\377\377\377\377\377\377\377\377\377\0"), // an endless number
    CASE("\3" STEPS "\2\16\6matmul\0\0\0"
         "\1\1\2\1\3\0\0\0\0"), // a matmul's part of a kernel step
    CASE("\3" STEPS "\2\2\11needed_by\0\0\0"
         "\1\1\2\1\3\200\200\200\200\40\0\0\0"), // too wide for an int
};

static void read_unchecked(Context *context, void *argument) {
    const Bytes *bytes = argument;
    FileCursor cursor = {context, "p", bytes->data, (const char *)bytes->data + bytes->length};
    read_record_file(&cursor, PROGRAM_FIELDS, &(ProgramRecord){0});
}

TEST(a_malformed_record_is_refused) {
    read_unchecked(test_context, &(Bytes)CASE("\3" STEPS "\2\16\6kernel\0\0\0"
                                              "\1\1\2\1\3\0\0\0\0"));
    assert_contains(thrown_by(read_unchecked, (void *)&MALFORMED[_i]), "p is damaged");
}

TEST(format_6_gets_its_implicit_rules) {
    const Executable *generation = decoded("f16-cuda").items[1];
    ck_assert_int_eq(find_port(&generation->parameters, "shift")->stored, DTYPE_F16);
    ck_assert_int_eq(find_port(&generation->parameters, "gain")->stored, DTYPE_F32);
    ck_assert_int_eq(find_port(&decoded("f16-cuda").items[0]->parameters, "shift")->stored, DTYPE_F32);
    ck_assert_int_eq(find_port(&decoded("f16-cpu").items[1]->parameters, "shift")->stored, DTYPE_F32);
    // The later tunings of the compiler are off.
    ck_assert_uint_eq(((1U << TUNINGS) - 1) & ~generation->strategy.disabled_tunings,
                      1U << TUNING_TENSOR_CORES | 1U << TUNING_SPLIT_KV | 1U << TUNING_ONE_PASS_LOSS |
                          1U << TUNING_MULTI_TENSOR | 1U << TUNING_EPILOGUE |
                          (RUN_TIME_TUNINGS & ~(1U << TUNING_PREFETCH)));
    ck_assert_uint_eq(decoded("mesh-cpu").items[0]->strategy.disabled_rewrites, 1U << REWRITE_BUCKET);
}

TEST(the_hash_ignores_only_what_differs_between_machines) {
    Executable *run = decoded("packed-cpu").items[0];
    uint64_t hash = program_hash(test_context, run);
    run->steps.items[0].site = run->guards.items[0].site = run->conditions.items[0].site = "elsewhere";
    run->binary = (Binary){"abacus", {"beads", 5}};
    ck_assert_uint_eq(program_hash(test_context, run), hash);
    run->buffers.items[0].last_step++;
    ck_assert_uint_ne(program_hash(test_context, run), hash);
}

TEST(equal_kernels_are_stored_once) {
    Executables program = decoded("packed-cpu");
    const Executable *run = program.items[0];
    size_t once = program_encode(test_context, &program).length;
    VEC_PUSH(test_context, &program, program.items[0]);
    Bytes twice = program_encode(test_context, &program);
    ck_assert_uint_lt(twice.length - once, run->binary.code.length);
    const Executable *copy = program_decode(test_context, "p", twice).items[2];
    ck_assert_str_eq(copy->source, run->source);
    ck_assert_uint_eq(copy->binary.code.length, run->binary.code.length);
    ck_assert_mem_eq(copy->binary.code.data, run->binary.code.data, run->binary.code.length);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_cut_or_changed_program_is_refused, 0, FORMATS);
    tcase_add_loop_test(tests, wrong_fields_are_refused_or_harmless_to_read, 0, FORMATS);
    tcase_add_test(tests, other_versions_are_named);
    tcase_add_test(tests, impossible_fields_are_refused);
    tcase_add_loop_test(tests, a_malformed_record_is_refused, 0, COUNT_OF(MALFORMED));
    tcase_add_test(tests, format_6_gets_its_implicit_rules);
    tcase_add_test(tests, the_hash_ignores_only_what_differs_between_machines);
    tcase_add_test(tests, equal_kernels_are_stored_once);
}
