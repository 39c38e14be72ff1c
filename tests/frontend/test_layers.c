// Layers, modules, inputs, parameters and outputs.
#include "ops/ops.h"
#include "tests/frontend/helpers.h"

static const char *parameters_text(const Graph *graph) {
    static const char *const initializers[] = {"normal", "zeros", "ones"};
    Text text = {.context = test_context};
    VEC_EACH (item, &graph->model->parameters) {
        const Declaration *parameter = *item;
        ck_assert_int_eq(parameter->split_axis, NO_AXIS);
        text_printf(&text, "%s%s%s %s", text.length ? "; " : "", parameter->name,
                    shape_text(test_context, &parameter->shape), initializers[parameter->initializer.kind]);
        if (parameter->initializer.kind == INIT_NORMAL)
            text_printf(&text, " %g", parameter->initializer.deviation);
        VEC_EACH (alias, &parameter->aliases)
            text_printf(&text, " or %s", *alias);
    }
    return text_string(&text);
}

static const Example parameters[] = {
    {"layer a = linear(4, 6)", "a.weight[6, 4] normal 0.02; a.bias[6] zeros"},
    {"layer a = conv1d(4, 6, bias = false)", "a.weight[4, 6] normal 0.02"},
    {"layer output.dense = embedding(9, 4)", "output.dense.weight[9, 4] normal 0.02"},
    {"layer a = layer_norm(4)", "a.weight[4] ones; a.bias[4] zeros"},
    {"layer a.layer[2] = rms_norm(4)", "a.layer.0.weight[4] ones; a.layer.1.weight[4] ones"},
    {"layer a[0] = rms_norm(4)", ""},
    {"param a: f32[]\nparam b: bf16[2] = normal(std = 0.5)\nparam c: f16[1, 2] = ones()",
     "a[] normal 0.02; b[2] normal 0.5; c[1, 2] ones"},
    {"layer e = embedding(9, 4)\nlayer a = linear(4, 9, tie = e)",
     "e.weight[9, 4] normal 0.02 or a.weight; a.bias[9] zeros"},
    {"layer c = conv1d(4, 9, false)\nlayer a = linear(4, 9, false, c)\nlayer b = linear(4, 9, false, a)\ny = "
     "b(x)",
     "c.weight[4, 9] normal 0.02"},
    {"module M(norm)(v, n) {\n layer a = norm(n)\n param g: f32[n] = zeros()\n return a(v) * g\n}\n"
     "layer m = M(rms_norm)\nlayer unused = M(rms_norm)\ny = m(m(x, 4), 4)",
     "m.a.weight[4] ones; m.g[4] zeros"},
};

TEST(layers_own_their_parameters) {
    ck_assert_str_eq(parameters_text(elaborate(framed(parameters[_i].text))), parameters[_i].expected);
}

TEST(a_tie_shares_the_declaration) {
    Graph *graph = elaborate(case_text("gpt2"));
    ck_assert_int_eq(graph->model->layers.count, 16);
    ck_assert_ptr_eq(find_layer(graph, "lm_head")->weight, find_layer(graph, "wte")->weight);
    ck_assert_ptr_null(find_layer(graph, "lm_head")->bias);
    ck_assert_int_eq(find_layer(graph, "lm_head")->output_axis, 0);
    ck_assert_int_eq(find_layer(graph, "h.1.mlp.c_fc")->output_axis, 1);
}

TEST(inputs_and_outputs_keep_their_splits) {
    Graph *graph = elaborate("input a: bf16[2, 4] split(-1)\ninput b: i32[2]\noutput a split(axis = 0), b\n");
    Declaration *const *inputs = graph->model->inputs.items;
    ck_assert_int_eq(inputs[0]->declared, DTYPE_BF16);
    ck_assert_int_eq(inputs[0]->split_axis, 1);
    ck_assert_int_eq(inputs[1]->split_axis, NO_AXIS);
    ck_assert_int_eq(graph->outputs.items[0].split_axis, 0);
    ck_assert_int_eq(graph->outputs.items[1].split_axis, NO_AXIS);
}

static const char nested[] = "module Inner(v) {\n"
                             "  layer norm = layer_norm(4, eps = 0.5)\n"
                             "  return exp(norm(v))\n"
                             "}\n"
                             "module Outer(v) {\n"
                             "  layer inner = Inner()\n"
                             "  return inner(v)\n"
                             "}\n"
                             "layer h[1] = Outer()\n";

TEST(ops_know_their_layer_and_callers) {
    Graph *graph = elaborate(framed(format_string(test_context, "%sx = tanh(h[0](x))", nested)));
    const Op *top = graph->outputs.items[0].value->producer, *inner = op_operand(top, 0)->producer;
    const Op *norm = op_operand(inner, 0)->producer;
    ck_assert_str_eq(top->layer, "");
    ck_assert_ptr_null(top->site->caller);
    ck_assert_str_eq(inner->layer, "h.0.inner");
    ck_assert_str_eq(norm->layer, "h.0.inner.norm");
    ck_assert_double_eq(norm->attributes.norm.epsilon, 0.5);
    ck_assert_str_eq(site_text(test_context, norm->site), "model.sg:4:14");
    ck_assert_str_eq(norm->site->caller->callee, "h.0.inner (Inner)");
}

TEST(errors_show_the_chain_of_calls) {
    assert_refused((Example){format_string(test_context, "%sy = h[0](concat([x, x]))", nested),
                             "\n    return exp(norm(v))\n               ^\n"
                             "model.sg:8:10: note: in h.0.inner (Inner)\n"
                             "model.sg:11:5: note: in h.0 (Outer)"});
}

static const Example mistakes[] = {
    {"layer a = lineer(4, 4)", "did you mean 'linear'?"},
    {"layer a = linear", "expected a layer type or a module with its settings"},
    {"layer a = exp(x)", "must be a layer type or a module, not the function exp"},
    {"y = linear(4, 4)", "cannot call the layer type linear here"},
    {"layer a[2] = linear(4, 4)\ny = a(x)", "choose one with [index]"},
    {"layer a = linear(4, 0)", "'out_features' of linear must be at least 1"},
    {"layer a = linear(4, 4, bais = true)", "did you mean 'bias'?"},
    {"layer a = rms_norm(4, -1)", "'eps' of rms_norm must be finite and at least 0"},
    {"layer a[-1] = rms_norm(4)", "the number of layers cannot be -1"},
    {"layer a = rms_norm(4)\nlayer a = rms_norm(4)", "3:7: error: there is already a layer 'a', from line 2"},
    {"layer a[2] = rms_norm(4)\nlayer a.1 = rms_norm(4)", "already a layer 'a.1'"},
    {"layer a = rms_norm(4)\nparam a.weight: f32[4]", "already an input or parameter 'a.weight'"},
    {"input x: f32[1]", "already an input or parameter 'x'"},
    {"output x", "already an output 'x'"},
    {"y = [x]\noutput y", "an output must be a tensor, not a list"},
    {"y = x\noutput y split(2)", "has no axis 2"},
    {"input y: f23[1]", "unknown type 'f23'; did you mean 'f32'?"},
    {"param y: i64[1]", "a parameter is f32, bf16 or f16, not i64"},
    {"param y: f32[1] = zeroes()", "did you mean 'zeros'?"},
    {"param y: f32[1] = normal(-1)", "at least 0"},
    {"layer e = embedding(9, 4)\nlayer a = linear(9, 4, tie = e)",
     "needs a weight of shape [4, 9], but that one is [9, 4]"},
    {"layer e = rms_norm(4)\nlayer a = linear(4, 4, tie = e)",
     "an earlier embedding, linear or conv1d layer"},
    {"module M(n)(v) { return v }\nlayer m = M()", "missing argument 'n': M takes (n)"},
    {"module M(v) { v = v }\nlayer m = M()\ny = m(x)", "the module M ends without 'return'"},
    {"module M(n) { param p: f32[n]\n return p }\nlayer m = M()\ny = m(1) + m(2)",
     "'m.p' is [2] in this call, but was [1]"},
    {"module M(b) { layer a = linear(4, 4, b)\n return 1 }\nlayer m = M()\ny = m(false) + m(true)",
     "'m.a' differs from what an earlier call declared"},
};

TEST(mistakes_are_named) {
    assert_refused(mistakes[_i]);
}

void add_tests(TCase *tests) {
    ADD_TABLE_TEST(tests, layers_own_their_parameters, parameters);
    tcase_add_test(tests, a_tie_shares_the_declaration);
    tcase_add_test(tests, inputs_and_outputs_keep_their_splits);
    tcase_add_test(tests, ops_know_their_layer_and_callers);
    tcase_add_test(tests, errors_show_the_chain_of_calls);
    ADD_TABLE_TEST(tests, mistakes_are_named, mistakes);
}
