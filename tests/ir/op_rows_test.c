// Every row of the op table has the columns that the passes will ask it for.
#include "ops/build.h"
#include "ops/source.h"
#include "tests/harness.h"

#include <stddef.h>

// The columns of an op that a source can yield.
static const char *missing_for_source(const OpType *row) {
    bool has_operands = row->class != CLASS_STORED && row->class != CLASS_GENERATED;
    if (!row->cost)
        return "cost";
    if (!row->print && row->class != CLASS_STORED)
        return "print";
    if (!has_operands)
        return NULL;
    if (!row->factor)
        return "factor";
    if (!row->zeros)
        return "zeros";
    if (!row->gradient_reads || (row->traits & OP_LINEAR && row->gradient_reads != READS_NOTHING &&
                                 row->gradient_reads != NO_GRADIENT))
        return "gradient_reads";
    if ((row->term != NULL) + (row->all_terms != NULL) != (row->gradient_reads != NO_GRADIENT))
        return "term or all_terms";
    bool reads_ids = row->traits & OP_EMBEDS || row->cost == COST_LOOKUP || row->cost == COST_LOSS;
    return reads_ids && !row->read_ids ? "read_ids" : NULL;
}

// A column that the row lacks, or that contradicts another; NULL if it is complete.
static const char *missing_column(const OpType *row) {
    bool is_formula = row->class == CLASS_ELEMENTWISE || row->class == CLASS_REDUCTION;
    if (!row->name || !row->infer)
        return "name or infer";
    if (is_formula != (row->expression != NULL))
        return "expression";
    if ((row->class == CLASS_REDUCTION) != (row->reduction != NULL))
        return "reduction";
    if (row->class == CLASS_REDUCTION && !(row->identity[0] && row->identity[1]))
        return "identity";
    if (row->class == CLASS_COMPOSITE && !row->decompose)
        return "decompose";
    if (row->class == CLASS_COLLECTIVE && (row->from == row->to || !row->factor || !row->term))
        return "from, to, factor or term";
    if ((row->class == CLASS_COLLECTIVE || row->traits & OP_ACTIVATION) && !row->gradient)
        return "gradient";
    if (row->traits & OP_ACTIVATION && (!row->function || !row->fold))
        return "function or fold";
    if (row->traits & OP_PRODUCT && !row->takes_rounded)
        return "takes_rounded";
    if (!row->positions_axis != !row->resume)
        return "positions_axis or resume";
    for (const SourceFunction *function = row->function; function; function = function->next)
        if (!function->build || function->required < 1 || !function->formals[function->required - 1].name ||
            row->traits & OP_INTERNAL)
            return "function";
    return row->traits & OP_INTERNAL ? NULL : missing_for_source(row);
}

TEST(every_row_is_complete_and_has_its_own_name) {
    for (const OpType *const *row = OP_TABLE; *row; row++) {
        ck_assert_msg(!missing_column(*row), "the row of %s needs %s", (*row)->name, missing_column(*row));
        for (const OpType *const *earlier = OP_TABLE; earlier < row; earlier++)
            ck_assert_str_ne((*earlier)->name, (*row)->name);
    }
}

#define WITHOUT(id, column) \
    { &op_##id, #column, offsetof(OpType, column), sizeof op_##id.column }

static const struct {
    const OpType *row;
    const char *column;
    size_t offset, bytes;
} OMISSIONS[] = {
    WITHOUT(rope, infer),
    WITHOUT(rope, factor),
    WITHOUT(rope, gradient_reads),
    WITHOUT(rope, term),
    WITHOUT(rope, decompose),
    WITHOUT(rope, zeros),
    WITHOUT(rope, cost),
    WITHOUT(rope, print),
    WITHOUT(rope, resume),
    WITHOUT(rope, positions_axis),
    WITHOUT(attention, all_terms),
    WITHOUT(embedding, read_ids),
    WITHOUT(cross_entropy, read_ids),
    WITHOUT(matmul, takes_rounded),
    WITHOUT(silu, expression),
    WITHOUT(silu, fold),
    WITHOUT(silu, gradient),
    WITHOUT(c_allgather, gradient),
    WITHOUT(reduce_max, reduction),
    WITHOUT(reduce_sum, identity),
    WITHOUT(norm_grad, decompose),
};

TEST(a_row_without_a_column_is_found_out) {
    OpType row = *OMISSIONS[_i].row;
    memset((char *)&row + OMISSIONS[_i].offset, 0, OMISSIONS[_i].bytes);
    ck_assert_ptr_nonnull(missing_column(&row));
    ck_assert_ptr_nonnull(strstr(missing_column(&row), OMISSIONS[_i].column));
}

static bool have_equal_keys(const OpType *type, Attributes a, Attributes b, bool values) {
    Ids keys[2] = {{0}};
    for (int i = 0; i < 2; i++) {
        VEC_PUSH(test_context, &keys[i], 0);
        op_append_key(test_context, &keys[i], &(Op){type, .operands.count = 1, .attributes = i ? b : a},
                      values);
    }
    return keys[0].count == keys[1].count &&
           memcmp(keys[0].items, keys[1].items, (size_t)keys[0].count * sizeof(int64_t)) == 0;
}

TEST(keys_tell_attributes_apart) {
    Size four = size_constant(size_table_create(test_context), 4);
    const Attributes variants[] = {
        {0},
        {.attention.causal = true},
        {.attention.group = 1},
        {.attention.slots = 1},
        {.attention.key_size = four},
        {.attention.value_size = four},
        {.attention.first_head = four},
        {.dropout.probability = 0.5},
        {.dropout.salt = 1},
        {.axis = 1},
    };
    for (int i = 0; i < COUNT_OF(variants); i++)
        for (int j = 0; j < COUNT_OF(variants); j++)
            ck_assert(have_equal_keys(&op_attention, variants[i], variants[j], true) == (i == j));
    // Blocks that differ only in their salts share a pattern in the planner.
    ck_assert(
        have_equal_keys(&op_attention, ATTRIBUTES(.dropout.salt = 1), ATTRIBUTES(.dropout.salt = 2), false));
    ck_assert(!have_equal_keys(&op_attention, ATTRIBUTES(0), ATTRIBUTES(.attention.causal = true), false));
}

TEST(keys_compare_lists_by_their_contents) {
    SizeTable *table = size_table_create(test_context);
    Size two = size_constant(table, 2), four = size_constant(table, 4);
    Attributes parts = {.parts.sizes = {(Size[]){two, four}, 2, 2}};
    ck_assert(
        have_equal_keys(&op_split, parts, ATTRIBUTES(.parts.sizes = {(Size[]){two, four}, 2, 8}), true));
    ck_assert(
        !have_equal_keys(&op_split, parts, ATTRIBUTES(.parts.sizes = {(Size[]){four, two}, 2, 2}), true));
    Placement rows = placement_split(0, cut_by_elements(four)),
              again = placement_split(0, cut_by_elements(four)),
              columns = placement_split(1, cut_by_elements(four));
    ck_assert(have_equal_keys(&op_c_split, ATTRIBUTES(.split = &rows), ATTRIBUTES(.split = &again), true));
    ck_assert(!have_equal_keys(&op_c_split, ATTRIBUTES(.split = &rows), ATTRIBUTES(.split = &columns), true));
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, every_row_is_complete_and_has_its_own_name);
    tcase_add_loop_test(tests, a_row_without_a_column_is_found_out, 0, COUNT_OF(OMISSIONS));
    tcase_add_test(tests, keys_tell_attributes_apart);
    tcase_add_test(tests, keys_compare_lists_by_their_contents);
}
