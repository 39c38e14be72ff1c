// Large models pass; endless ones are refused without exhausting the stack or the memory.
#include "tests/frontend/helpers.h"

static const char *repeated(const char *start, const char *piece, int count) {
    Text text = {.context = test_context};
    text_add(&text, start);
    for (int i = 0; i < count; i++)
        text_add(&text, piece);
    return text_string(&text);
}

TEST(a_long_chain_is_not_nesting) {
    ck_assert_str_eq(constant_value(elaborate(framed(repeated("const c = 0", " + 1", 100000))), "c"),
                     "100000");
}

TEST(a_trillion_parameters_of_experts_fit) {
    Graph *graph = elaborate("dim batch\ninput x: f32[batch, 7168]\n"
                             "module Expert(x) {\n"
                             "  layer gate_proj = linear(7168, 2048, bias = false)\n"
                             "  layer up_proj = linear(7168, 2048, bias = false)\n"
                             "  layer down_proj = linear(2048, 7168, bias = false)\n"
                             "  return down_proj(silu(gate_proj(x)) * up_proj(x))\n"
                             "}\n"
                             "module Block(x) {\n"
                             "  layer mlp.gate = linear(7168, 512)\n"
                             "  layer mlp.experts[512] = Expert()\n"
                             "  weights = split(softmax(mlp.gate(x)), 512)\n"
                             "  y = x\n"
                             "  for i in 0..512 { y = y + weights[i] * mlp.experts[i](x) }\n"
                             "  return y\n"
                             "}\n"
                             "layer model.layers[64] = Block()\n"
                             "for i in 0..64 { x = model.layers[i](x) }\n"
                             "output x\n"
                             "shard \"model.layers.*.mlp.experts.*.*\": column\n"
                             "shard \"model.layers.*.mlp.experts.*.down_proj\": row\n");
    ck_assert_int_eq(find_layer(graph, "model.layers.63.mlp.experts.511.down_proj")->style.kind, STYLE_ROW);
}

static const struct {
    const char *start, *piece;
    int count;
    const char *expected;
} long_texts[] = {
    {"a = ", "(", 1000000, "brackets are nested more than 500 deep"},
    {"a = ", "[", 1000000, "brackets are nested more than 500 deep"},
    {"", "for i in 0..1 {", 1000, "brackets are nested more than 500 deep"},
    {"a = ", "-", 1000000, "nested more than 500 deep"},
    {"a = x", "[0]", 10000, "nested more than 500 deep"},
    {"a = ", "b", 256, "longer than 255 bytes"},
    {"", "\n", 2000000, "more than 2000000 tokens"},
    {"#", "comments", MAX_SOURCE_BYTES / 8, "a source may have at most 8388608 bytes"},
    {"layer a[9999] = rms_norm(4)\n", "shard \"a.*\": replicate\n", 9999, "more than 16000000 steps"},
};

TEST(long_texts_are_refused) {
    assert_refused((Example){repeated(long_texts[_i].start, long_texts[_i].piece, long_texts[_i].count),
                             long_texts[_i].expected});
}

static const Example endless[] = {
    {"for i in 0..99999999999 { x = x + x }", "more than 16000000 steps"},
    {"for i in -9223372036854775807..9223372036854775807 { }", "more than 16000000 steps"},
    {"for i in 0..9999 { for j in 0..9999 { } }", "more than 16000000 steps"},
    {"a = [1]\nfor i in 0..99 { a = a + a }", "more than 16000000 steps"},
    {"a = [1, 2] * 9223372036854775807", "more than 16000000 steps"},
    {"layer a[99999999999] = linear(4, 4)", "more than 200000 layers"},
    {"module M() { return 1 }\nlayer a[150000] = M()\nlayer b[150000] = M()", "more than 200000 layers"},
    {"module M(v) {\n layer m = M()\n return m(v)\n}\nlayer m = M()\ny = m(x)", "does M hold itself?"},
    {"module M(f) { return f(f) }\nlayer m = M()\ny = m(m)", "modules are nested more than 64 deep"},
    {"module M(v) {\n layer a_name_of_some_length = M()\n return a_name_of_some_length(v)\n}\nlayer m = "
     "M()\ny = m(x)",
     "longer than 1024 bytes"},
    {"module Twice(f, n) {\n for i in 0..n { a = f(f, n - 1) }\n return 1\n}\nlayer t = Twice()\ny = t(t, "
     "30)",
     "more than 16000000 steps"},
    {"input y: f32[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]", "at most 8 axes"},
};

TEST(endless_models_are_refused) {
    assert_refused(endless[_i]);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_long_chain_is_not_nesting);
    tcase_add_test(tests, a_trillion_parameters_of_experts_fit);
    ADD_TABLE_TEST(tests, long_texts_are_refused, long_texts);
    ADD_TABLE_TEST(tests, endless_models_are_refused, endless);
}
