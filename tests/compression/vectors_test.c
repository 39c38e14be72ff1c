// compression_vectors.json has values from DeepSpeed on one device. Layers of each style must give them.
#include "tests/compression/configs.h"

#include "api/internal.h"

#include <math.h>

static json_t *vectors;

typedef struct {
    const json_t *params, *expected;
} Vector;

static const json_t *at(const json_t *object, const char *key) {
    return json_object_get(object, key);
}

static int integer_at(const json_t *object, const char *key) {
    return (int)json_integer_value(at(object, key));
}

static const char *text_at(const json_t *object, const char *key) {
    return json_string_value(at(object, key));
}

static bool is_asymmetric(const json_t *params) {
    return strcmp(text_at(params, "kind"), "asymmetric") == 0;
}

static const json_t *data_of(const char *name) {
    return at(at(at(vectors, "inputs"), name), "data");
}

static int columns_of(const char *name) {
    const json_t *shape = at(at(at(vectors, "inputs"), name), "shape");
    return (int)json_integer_value(json_array_get(shape, json_array_size(shape) - 1));
}

static int rows_of(const char *name) {
    return (int)json_array_size(data_of(name)) / columns_of(name);
}

// For make_tensors. `transposed_rows` is 0, or the rows of the matrix whose transpose is wanted.
static const char *numbers(const json_t *list, int transposed_rows) {
    Text text = {.context = test_context};
    size_t count = json_array_size(list), rows = transposed_rows ? (size_t)transposed_rows : count;
    for (size_t i = 0; i < count; i++)
        text_printf(&text, " %.9g",
                    json_number_value(json_array_get(list, i % rows * (count / rows) + i / rows)));
    return text_string(&text);
}

static const char *matrix(const char *name, const char *input) {
    return TEXT("%s: f32[%d, %d] =%s;", name, rows_of(input), columns_of(input), numbers(data_of(input), 0));
}

static const char *identity(const char *name, int size) {
    Text text = {.context = test_context};
    for (int i = 0; i < size; i++)
        text_add(&text, " 0");
    return TEXT("%s: f32[%d, %d] = 1%s;", name, size, size, text_string(&text));
}

// Where DeepSpeed divides 0 by 0, the value is `instead`'s.
static void assert_values(Floats got, const json_t *wanted, const json_t *instead, double tolerance) {
    ck_assert_int_eq(got.count, json_array_size(wanted));
    for (size_t i = 0; i < json_array_size(wanted); i++) {
        const json_t *item = json_array_get(json_is_null(json_array_get(wanted, i)) ? instead : wanted, i);
        float value = (float)json_number_value(item);
        ck_assert_msg(fabsf(got.values[i] - value) <= tolerance, "element %zu is %.9g, not %.9g", i,
                      got.values[i], value);
    }
}

// The outputs are the weights that the three layers multiply by.
static shardc_model *open_probe(const char *input, const char *options) {
    int rows = rows_of(input), columns = columns_of(input);
    return open_text(
        TEXT(
            "input x: f32[%d, %d]\nlayer a = linear(%d, %d, bias = false)\nlayer b = linear(%d, %d, bias = "
            "false)\n"
            "layer c = conv1d(%d, %d, bias = false)\nwhole = transpose(a(x), 0, 1)\ncolumn = transpose(b(x), "
            "0, 1)\n"
            "row = transpose(c(x), 0, 1)\noutput whole, column, row\nshard \"b\": column\nshard \"c\": row\n",
            columns, columns, columns, rows, columns, rows, columns, rows),
        options);
}

static shardc_tensors *probe_weights(const char *input) {
    return make_tensors(TEXT("%s%s c.weight: f32[%d, %d] =%s", matrix("a.weight", input),
                             matrix("b.weight", input), columns_of(input), rows_of(input),
                             numbers(data_of(input), rows_of(input))));
}

// An export works on the host, and must give the same.
static void assert_effective(const char *input, const char *keys, const char *more, const json_t *wanted,
                             double tolerance) {
    const char *options = TEXT("%s %s", config_option(keys), more);
    for (int ranks = on_cuda() ? 3 : 1; ranks <= 3; ranks += 2) {
        shardc_tensors *outputs =
            run_model(open_probe(input, TEXT("%s tp=%d", options, ranks)), probe_weights(input),
                      make_tensors(identity("x", columns_of(input))));
        for (int i = 0; i < shardc_tensors_count(outputs); i++)
            assert_values(floats_of(outputs, shardc_tensors_info(outputs, i).name), wanted, data_of(input),
                          tolerance);
    }
    const char *folder =
        exported(open_probe(input, TEXT("%s conv1d-to-linear", options)), probe_weights(input));
    assert_values(floats_of(open_tensors(folder), "c.weight"), wanted, data_of(input), tolerance);
}

static void quantize(Vector vector) {
    int bits = integer_at(vector.params, "bits");
    // Means are summed in another order.
    assert_effective(
        text_at(vector.params, "input"),
        weights_in_forward(bits, is_asymmetric(vector.params), integer_at(vector.params, "groups"), "['.']"),
        "", at(vector.expected, "out"), bits > 2 ? 0 : 2e-7);
}

static void after_update(Vector vector) {
    const json_t *params = vector.params, *calls = at(vector.expected, "out_per_call");
    bool mixes = json_is_true(at(params, "mixed"));
    const char *keys = technique(
        "weight_quantization",
        TEXT("'schedule_offset': 5, 'fp16_mixed_quantize': {'enabled': %s, 'quantize_change_ratio': %g},",
             mixes ? "true" : "false", json_number_value(at(params, "quantize_change_ratio"))),
        TEXT("'start_bits': %d, 'target_bits': %d, 'quantization_period': %d",
             integer_at(params, "start_bits"), integer_at(params, "target_bits"),
             integer_at(params, "quantization_period")),
        "['.']");
    for (size_t call = 1; call <= json_array_size(calls); call++)
        assert_effective(text_at(params, "input"), keys, TEXT("step=%zu", 5 + call),
                         json_array_get(calls, call - 1), mixes ? 3e-7 : 0);
}

static void assert_masked(Vector vector, const char *kind) {
    const json_t *mask = at(vector.expected, "mask"), *weights = data_of("W");
    json_t *wanted = own_json(test_context, json_array());
    for (size_t i = 0; i < json_array_size(weights); i++) {
        double kept =
            json_number_value(json_array_get(mask, i * json_array_size(mask) / json_array_size(weights)));
        json_array_append_new(wanted, json_real(kept * json_number_value(json_array_get(weights, i))));
    }
    assert_effective("W",
                     pruning(kind, "l1", json_number_value(at(vector.params, "dense_ratio")), "", "['.']"),
                     "", wanted, 0);
}

static void sparse_l1(Vector vector) {
    assert_masked(vector, "sparse");
}

static void row_l1(Vector vector) {
    assert_masked(vector, "row");
}

static void embedding(Vector vector) {
    const char *source =
        "input ids: i64[2]\nlayer table = embedding(8, 12)\ny = table(ids)\noutput y\nshard \"table\": vocab";
    const char *option =
        config_option(weights_in_forward(integer_at(vector.params, "bits"), is_asymmetric(vector.params),
                                         integer_at(vector.params, "groups"), "['table']"));
    for (int ranks = 1; ranks <= 3; ranks += 2)
        assert_values(floats_of(run_text(source, TEXT("%s tp=%d", option, ranks), matrix("table.weight", "W"),
                                         TEXT("ids: i64[2] =%s", numbers(at(vector.params, "ids"), 0))),
                                "y"),
                      at(vector.expected, "out"), NULL, 0);
}

// The layer's weight is the identity, and each rank has some of each token's features.
static const char PASSING[] =
    "dim batch\ninput x: f32[batch, 12] split(-1)\nlayer a = linear(12, 12, bias = false)\ny = a(x)\n"
    "loss = sum(y)\noutput y, loss\nshard \"a\": row";

static void activation_dynamic(Vector vector) {
    const char *option = config_option(
        inputs_quantized(integer_at(vector.params, "bits"), is_asymmetric(vector.params), false, "['a']"));
    for (int ranks = 1; ranks <= 5; ranks += 4)
        assert_values(floats_of(run_text(PASSING, TEXT("%s tp=%d", option, ranks), identity("a.weight", 12),
                                         matrix("x", text_at(vector.params, "input"))),
                                "y"),
                      at(vector.expected, "out"), NULL, 0);
}

static void activation_static(Vector vector) {
    const char *option = config_option(
        inputs_quantized(integer_at(vector.params, "bits"), is_asymmetric(vector.params), true, "['a']"));
    shardc_tensors *weights = make_tensors(identity("a.weight", 12));
    for (size_t i = 0; i < json_array_size(at(vector.params, "inputs")); i++) {
        const char *x = matrix("x", json_string_value(json_array_get(at(vector.params, "inputs"), i)));
        bool trains = json_is_true(json_array_get(at(vector.params, "training"), i));
        shardc_tensors *outputs = run_model(
            open_text(PASSING, TEXT("%s%s", option, trains ? " training" : "")), weights, make_tensors(x));
        assert_values(floats_of(outputs, "y"), json_array_get(at(vector.expected, "out"), i), NULL, 0);
        if (trains) {
            train_and_save(
                open_with_data(PASSING, x,
                               TEXT("%s batch=3 lr=0 tp=2 dp=2 accumulate=2 save=after-%zu", option, i)),
                weights, 1);
            weights = open_tensors(TEXT("after-%zu", i));
        }
        assert_values(floats_of(weights, "a.activation_quantizer.x_min_max"),
                      json_array_get(at(vector.expected, "range"), i), NULL, 0);
    }
}

static const char *layer_keys(const json_t *params) {
    Text keys = {.context = test_context};
    const json_t *weights = at(params, "wq"), *inputs = at(params, "aq");
    if (weights)
        text_add(&keys, weights_in_forward(integer_at(weights, "bits"), is_asymmetric(weights),
                                           integer_at(weights, "groups"), "['a']"));
    if (inputs)
        text_add(&keys, inputs_quantized(integer_at(inputs, "bits"), is_asymmetric(inputs), false, "['a']"));
    static const char *const kinds[] = {"sparse", "row", "head"};
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        const json_t *own = at(params, kinds[i]);
        if (own)
            text_add(
                &keys,
                pruning(kinds[i], at(own, "method") ? text_at(own, "method") : "topk",
                        json_number_value(at(own, "dense_ratio")),
                        at(own, "num_heads") ? TEXT("'num_heads': %d,", integer_at(own, "num_heads")) : "",
                        "['a']"));
    }
    return text_string(&keys);
}

static const char *layer_weights(void) {
    return TEXT("%s%s%s a.bias: f32[8] =%s; a.row_mask_scores: f32[8, 1] =%s;", matrix("a.weight", "W"),
                matrix("a.sparse_mask_scores", "S_sparse"), matrix("a.head_pruning_scores", "S_head"),
                numbers(data_of("b"), 0), numbers(data_of("S_row"), 0));
}

static shardc_tensors *run_layer(const json_t *params, const char *style, int ranks) {
    return run_text(TEXT("input x: f32[3, 12]\ninput dy: f32[3, 8]\nlayer a = linear(12, 8)\ny = a(x)\nz = y "
                         "* dy\noutput y, z\nshard \"a\": %s",
                         style),
                    TEXT("%s grad=z tp=%d", config_option(layer_keys(params)), ranks), layer_weights(),
                    TEXT("%s%s", matrix("x", "X"), matrix("dy", "dY")));
}

static void linear(Vector vector) {
    static const char *const names[][2] = {{"Y", "y"},
                                           {"dX", "grad.x"},
                                           {"dW", "grad.a.weight"},
                                           {"db", "grad.a.bias"},
                                           {"dS_sparse", "grad.a.sparse_mask_scores"},
                                           {"dS_row", "grad.a.row_mask_scores"},
                                           {"dS_head", "grad.a.head_pruning_scores"}};
    for (int layout = 0; layout < 3; layout++) {
        shardc_tensors *outputs = run_layer(vector.params, layout == 1 ? "column" : "row", 1 + 2 * layout);
        for (int i = 0; i < COUNT_OF(names); i++) {
            ck_assert(has_tensor(outputs, names[i][1]) == (at(vector.expected, names[i][0]) != NULL));
            if (at(vector.expected, names[i][0]))
                assert_values(floats_of(outputs, names[i][1]), at(vector.expected, names[i][0]), NULL, 3e-6);
        }
    }
}

// DeepSpeed's ranks give something else than its one device. Here they do not.
static void linear_per_shard(Vector vector) {
    shardc_tensors *outputs =
        run_layer(vector.params, text_at(vector.params, "split"), integer_at(vector.params, "degree"));
    assert_values(floats_of(outputs, "y"), at(vector.expected, "Y_degree1"), NULL, 3e-6);
}

static void assert_exported(shardc_tensors *tensors, const char *name, const json_t *wanted) {
    assert_values(floats_of(tensors, name), wanted, NULL, 0);
}

static void clean_row_l1(Vector vector) {
    const char *modules = json_is_true(at(vector.params, "related")) ? with_related("a", "next") : "['a']";
    shardc_model *model =
        open_text("input x: f32[3, 12]\nlayer a = linear(12, 8)\nlayer next = linear(8, 3, bias = false)\ny "
                  "= next(relu(a(x)))\noutput y",
                  config_option(pruning("row", "l1", json_number_value(at(vector.params, "dense_ratio")), "",
                                        modules)));
    shardc_tensors *tensors = open_tensors(
        exported(model, make_tensors(TEXT("%s%s", layer_weights(), matrix("next.weight", "W_next")))));
    assert_exported(tensors, "a.weight", at(vector.expected, "W"));
    assert_exported(tensors, "a.bias", at(vector.expected, "b"));
    assert_exported(tensors, "next.weight", at(vector.expected, "W_next"));
}

static void clean_head(Vector vector) {
    const char *keys = pruning("head", "topk", json_number_value(at(vector.params, "dense_ratio")),
                               TEXT("'num_heads': %d,", integer_at(vector.params, "num_heads")),
                               with_related("^a", "value"));
    shardc_model *model = open_text(
        "input x: f32[2, 3]\nlayer value = linear(3, 12)\nlayer a = linear(12, 8)\ny = a(value(x))\noutput y",
        config_option(keys));
    shardc_tensors *tensors = open_tensors(exported(
        model, make_tensors(TEXT("%s%s value.bias: f32[12] =%s", layer_weights(),
                                 matrix("value.weight", "W_value"), numbers(data_of("b_value"), 0)))));
    assert_exported(tensors, "a.weight", at(vector.expected, "W"));
    assert_exported(tensors, "a.bias", at(vector.expected, "b"));
    assert_exported(tensors, "value.weight", at(vector.expected, "W_value"));
    assert_exported(tensors, "value.bias", at(vector.expected, "b_value"));
}

static void kept_counts(Vector vector) {
    const json_t *pairs = at(vector.params, "ratio_n");
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);
        ck_assert_int_eq(keep_count(json_number_value(json_array_get(pair, 0)),
                                    json_integer_value(json_array_get(pair, 1))),
                         json_integer_value(json_array_get(at(vector.expected, "k"), i)));
    }
}

static void bit_schedule(Vector vector) {
    const json_t *params = vector.params, *falls = at(vector.expected, "call_and_new_bits");
    enum { OFFSET = 7 };
    const char *keys = technique("weight_quantization", TEXT("'schedule_offset': %d,", OFFSET),
                                 TEXT("'start_bits': %d, 'target_bits': %d, 'quantization_period': %d",
                                      integer_at(params, "start_bits"), integer_at(params, "target_bits"),
                                      integer_at(params, "quantization_period")),
                                 "['a']");
    const Quantizer *quantizer = open_text(PASSING, config_option(keys))
                                     ->loaded->logical->model->layers.items[0]
                                     ->compression->quantizer;
    ck_assert_ptr_null(quantizer_phase(quantizer, OFFSET));
    int64_t bits = integer_at(params, "start_bits");
    for (size_t call = 1, next = 0; call < 10000; call++) {
        if (json_integer_value(json_array_get(json_array_get(falls, next), 0)) == (json_int_t)call)
            bits = json_integer_value(json_array_get(json_array_get(falls, next++), 1));
        ck_assert_int_eq(quantizer_phase(quantizer, OFFSET + (int64_t)call)->bits, bits);
    }
}

static void schedule(Vector vector) {
    const char *option = config_option(
        pruning("row", "l1", 0, TEXT("'schedule_offset': %d,", integer_at(vector.params, "schedule_offset")),
                "['a']"));
    const json_t *active = at(vector.expected, "active_after_n_updates");
    shardc_trainer *trainer = start(open_with_data(PASSING, "x: f32[1, 12] = 1", TEXT("%s lr=0", option)),
                                    make_tensors(identity("a.weight", 12)));
    for (size_t i = 0; i < json_array_size(active); i++)
        ck_assert_double_eq(take_steps(trainer, 1)->loss, json_is_true(json_array_get(active, i)) ? 0 : 12);
}

static void channel_topk(Vector vector) {
    const char *option = config_option(
        pruning("channel", "topk", json_number_value(at(vector.params, "dense_ratio")), "", "['a']"));
    assert_contains(message_of(shardc_options_set(make_options(""), "config", strchr(option, '=') + 1)),
                    "does not support channel_pruning");
}

#define CHECKER(name) \
    { #name, name }

static const struct {
    const char *op;
    void (*check)(Vector vector);
} CHECKERS[] = {CHECKER(quantize),          CHECKER(after_update),
                CHECKER(sparse_l1),         CHECKER(row_l1),
                CHECKER(embedding),         CHECKER(activation_dynamic),
                CHECKER(activation_static), CHECKER(linear),
                CHECKER(linear_per_shard),  CHECKER(clean_row_l1),
                CHECKER(clean_head),        {"keep_count", kept_counts},
                CHECKER(bit_schedule),      CHECKER(schedule),
                CHECKER(channel_topk)};

TEST(as_deepspeed_on_one_device) {
    const json_t *vector = json_array_get(at(vectors, "cases"), (size_t)_i);
    for (int i = 0; i < COUNT_OF(CHECKERS); i++) {
        if (strcmp(CHECKERS[i].op, text_at(vector, "op")) == 0) {
            CHECKERS[i].check((Vector){at(vector, "params"), at(vector, "expect")});
            return;
        }
    }
    ck_abort_msg("nothing checks %s", text_at(vector, "op"));
}

TEST(the_vectors_are_there) {
    ck_assert_int_eq(json_array_size(at(vectors, "cases")), 51);
}

void add_tests(TCase *tests) {
    vectors = json_load_file(COMPRESSION_FOLDER "compression_vectors.json", 0, NULL);
    tcase_add_test(tests, the_vectors_are_there);
    tcase_add_loop_test(tests, as_deepspeed_on_one_device, 0, (int)json_array_size(at(vectors, "cases")));
}
