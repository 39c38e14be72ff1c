// Computing values again saves memory, and changes no bit.
#include "tests/training/trainers.h"

#include "api/internal.h"
#include "plan/forecast/forecast.h"

#define BLOCKS                                                                                              \
    "const drop = 0.0\ndim batch\ninput x: f32[batch, 3, 8]\n"                                              \
    "module Block(x) {\n  layer a = layer_norm(8)\n  layer qkv = linear(8, 24)\n  layer o = linear(8, 8)\n" \
    "  layer b = rms_norm(8)\n  layer gate = linear(8, 16, bias = false)\n"                                 \
    "  layer up = linear(8, 16, bias = false)\n  layer down = linear(16, 8, bias = false)\n"                \
    "  q, k, v = split(qkv(a(x)), 3)\n  x = x + o(attention(q, k, v, 2, causal = true))\n  n = b(x)\n"      \
    "  return x + dropout(down(silu(gate(n)) * up(n)), drop)\n}\n"                                          \
    "layer first = linear(8, 8)\nlayer h[3] = Block()\nlayer last = linear(8, 2)\ny = first(x)\n"           \
    "for i in 0..3 { y = h[i](y) }\ny = last(y)\nloss = mean(y * y)\noutput loss\n"                         \
    "shard \"h.*.qkv\": column\nshard \"h.*.gate\": column\nshard \"h.*.up\": column\n"                     \
    "shard \"h.*.o\": row\nshard \"h.*.down\": row\n"
#define DATA "x: f32[6, 3, 8] = 0.5 -1 2 0.25 -3 1.5 0.75 -0.125 1 -2 3"

static void train(const char *folder, const char *common, const char *own) {
    const char *options = TEXT("batch=5 steps=2 optimizer=sgd lr=0.5 save=%s %s %s", folder, common, own);
    train_and_save(open_with_data(BLOCKS, DATA, options), NULL, 2);
}

static const char *const CHEAP[] = {
    "device=cpu dp=2 zero=3 accumulate=2",
    "device=cpu dtype=bf16 tp=2 D=drop=0.25",
    "device=cuda dtype=bf16 D=drop=0.25",
};

TEST(cheap_recomputation_changes_no_bit) {
    train("again", CHEAP[_i], "");
    train("kept", CHEAP[_i], "no-tuning=recompute-cheap");
    assert_same_file("again/model.safetensors", "kept/model.safetensors");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, cheap_recomputation_changes_no_bit, 0, COUNT_OF(CHEAP));
}
