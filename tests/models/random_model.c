#include "tests/models/random_model.h"

#include "support/containers.h"

#include <stdlib.h>

// Stands for the dim `batch` as a factor of a size. No other size has this prime in it.
enum { BATCH = 10007, SAMPLES = 4 };

typedef struct {
    int64_t sizes[3];
} Tensor;

typedef struct {
    Context *context;
    unsigned state;
    Text text;
    int layers;
    VEC(Tensor) tensors; // t0, t1, ...
} Writer;

static const char BLOCK[] = "module Block(width)(x) {\n"
                            "  layer norm = rms_norm(width, eps = 0.1)\n"
                            "  layer up = linear(width, 10)\n"
                            "  layer down = linear(10, width)\n"
                            "  return x + dropout(down(gelu(up(norm(x)) * 12)), 0.25) * 12\n"
                            "}\n";

// With enough tokens for several chunks, if --loss-chunk is 8.
static const char LONG_HEAD[] = "loss = cross_entropy(head(concat([t0, t1, t0 * t1], axis = 1)),\n"
                                "                     concat([ids] * 3, axis = 1), ignore_index = 3)\n";

static int below(Writer *writer, int limit) {
    return rand_r(&writer->state) / 16 % limit;
}

#define ONE_OF(writer, ...) \
    (((const char *[]){__VA_ARGS__})[below(writer, COUNT_OF(((const char *[]){__VA_ARGS__})))])

static int64_t value_of(int64_t size) {
    return size % BATCH ? size : SAMPLES * value_of(size / BATCH);
}

static const char *spelling(Writer *writer, int64_t size) {
    return size % BATCH ? format_string(writer->context, "%d", (int)size)
                        : format_string(writer->context, "batch * %s", spelling(writer, size / BATCH));
}

static int64_t divisor_of(Writer *writer, int64_t number) {
    if (number % BATCH == 0)
        return (below(writer, 2) ? BATCH : 1) * divisor_of(writer, number / BATCH);
    int64_t divisor = 1 + below(writer, (int)number);
    while (number % divisor != 0)
        divisor--;
    return divisor;
}

static int one_like(Writer *writer, int index) {
    int other = below(writer, index + 1);
    while (memcmp(&writer->tensors.items[other], &writer->tensors.items[index], sizeof(Tensor)) != 0)
        other++;
    return other;
}

static const char *split_or_not(Writer *writer) {
    return ONE_OF(writer, "", "", " split(0)", " split(1)", " split(2)");
}

// Gives its name. A NULL style is drawn.
static const char *declare_layer(Writer *writer, const char *kind, int64_t in, int64_t out,
                                 const char *style) {
    const char *name = format_string(writer->context, "fc%d", writer->layers++);
    const char *bias = ONE_OF(writer, "true", "true", "false");
    text_printf(&writer->text, "layer %s = %s(%d, %d, bias = %s)\n", name, kind, (int)in, (int)out, bias);
    style = style ? style
                  : ONE_OF(writer, "column", "column", out % 2 ? "column" : "column(parts = 2)", "row", "row",
                           "replicate");
    text_printf(&writer->text, "shard \"%s\": %s\n", name, style);
    return name;
}

static const char *declare_linear(Writer *writer, int64_t in, int64_t out, const char *style) {
    return declare_layer(writer, ONE_OF(writer, "linear", "conv1d"), in, out, style);
}

static const char *add_linear(Writer *writer, int from, Tensor *shape) {
    int features = 2 * (1 + below(writer, 9));
    const char *layer = declare_linear(writer, shape->sizes[2], features, NULL);
    shape->sizes[2] = features;
    return format_string(writer->context, "%s(t%d) * 12", layer, from);
}

// Shapes that the rewrites of collectives look for, and layers of real networks.
static const char *add_block(Writer *writer, int from, int other, Tensor *shape) {
    Context *context = writer->context;
    int64_t width = shape->sizes[2];
    int kind = below(writer, 6), number = writer->layers;
    if (kind == 0) {
        writer->layers++;
        text_printf(&writer->text,
                    "layer block%d = Block(%d)\nshard \"block%d.up\": column\nshard \"block%d.down\": row\n",
                    number, (int)width, number, number);
        const char *once = format_string(context, "block%d(t%d)", number, from);
        return below(writer, 2) ? once : format_string(context, "block%d(%s)", number, once);
    }
    const char *first = declare_linear(writer, width, width, kind == 4 ? "column" : "row");
    if (kind == 1) {
        int axis = below(writer, 3);
        shape->sizes[axis] = 1;
        return format_string(context, "sum(%s(t%d) - t%d / 9, axis = %d, keepdim = true)", first, from, other,
                             axis);
    }
    const char *second = declare_linear(writer, width, width, kind == 5 ? "column" : "row");
    if (kind == 2)
        return format_string(context, "(t%d / 9 %s %s(t%d) - %s(t%d)) * 9", from, ONE_OF(writer, "+", "-"),
                             first, from, second, other);
    if (kind == 4)
        return format_string(context, "%s(reshape(reshape(%s(t%d), [-1]), [%s, %s, -1])) * 99", second, first,
                             from, spelling(writer, shape->sizes[0]), spelling(writer, shape->sizes[1]));
    return format_string(context, "%s(%s(%s(t%d))) * 99", second, ONE_OF(writer, "", "tanh", "9 * "), first,
                         from);
}

// Binds the name to a layer's result, which the loss may also read.
static void add_projection(Writer *writer, const char *name, int from, int features) {
    const char *style = ONE_OF(writer, "column", "column", "column", "replicate");
    const char *layer =
        declare_layer(writer, "linear", writer->tensors.items[from].sizes[2], features, style);
    text_printf(&writer->text, "%s = %s(t%d)\n", name, layer, from);
    if (below(writer, 6) == 0)
        text_printf(&writer->text, "loss = loss + mean(tanh(%s))\n", name);
}

// Layers that read one value share a matmul, and rope turns their results in place.
static const char *add_group(Writer *writer, int from, Tensor *shape) {
    enum { HEADS = 2, FEATURES = 8 };
    bool attends = below(writer, 2);
    int kv_heads = attends ? 1 + below(writer, HEADS) : HEADS;
    shape->sizes[2] = FEATURES;
    add_projection(writer, "q", from, FEATURES);
    add_projection(writer, "k", from, FEATURES / HEADS * kv_heads);
    if (!attends)
        return ONE_OF(writer, "silu(q * 12) * k * 12", "(rope(q, 2) + k) * 12");
    add_projection(writer, "v", from, FEATURES / HEADS * kv_heads);
    return format_string(writer->context,
                         "attention(rope(q, %d), rope(k, %d), v, %d, %d, causal = true) * 12", HEADS,
                         kv_heads, HEADS, kv_heads);
}

static const char *add_reshape(Writer *writer, int from, Tensor *shape) {
    int axis = below(writer, 2);
    int64_t merged = shape->sizes[axis] * shape->sizes[axis + 1];
    shape->sizes[axis] = divisor_of(writer, merged);
    shape->sizes[axis + 1] = merged / shape->sizes[axis];
    return format_string(writer->context, "reshape(t%d, [%s, %s, %s])", from,
                         spelling(writer, shape->sizes[0]), spelling(writer, shape->sizes[1]),
                         spelling(writer, shape->sizes[2]));
}

static const char *add_split(Writer *writer, int from, int axis, Tensor *shape) {
    int64_t unit = 1;
    while (shape->sizes[axis] / unit % BATCH == 0)
        unit *= BATCH;
    int64_t first = (shape->sizes[axis] / unit + 1) / 2 * unit, rest = shape->sizes[axis] - first;
    text_printf(&writer->text, "piece, rest = split(t%d, [%s, %s], axis = %d)\n", from,
                spelling(writer, first), rest ? spelling(writer, rest) : "0", axis);
    shape->sizes[axis] = first;
    return "piece";
}

static const char *add_step(Writer *writer, int from, Tensor *shape) {
    Context *context = writer->context;
    int axis = below(writer, 3), other = one_like(writer, from);
    Tensor before = *shape;
    // Layers and heads need a constant width.
    switch (below(writer, shape->sizes[2] % BATCH ? 19 : 10)) {
    case 0:
        return format_string(context, "%s(t%d)", ONE_OF(writer, "gelu", "silu", "relu", "sigmoid"), from);
    case 1:
        return format_string(context, "t%d %s t%d", from, ONE_OF(writer, "+", "*"), other);
    case 2:
        return format_string(context, "t%d + %s(t%d, axis = %d, keepdim = true)", other,
                             ONE_OF(writer, "mean", "max"), from, axis);
    case 3:
        return format_string(context, "softmax(t%d, axis = %d)", from, axis);
    case 4:
        shape->sizes[axis] = before.sizes[2];
        shape->sizes[2] = before.sizes[axis];
        return format_string(context, "transpose(t%d, %d, 2)", from, axis);
    case 5:
        return add_reshape(writer, from, shape);
    case 6:
        return add_split(writer, from, axis, shape);
    case 7:
        shape->sizes[axis] *= 2;
        return format_string(context, "concat([t%d, t%d], axis = %d)", from, other, axis);
    case 8:
        shape->sizes[2] = shape->sizes[1];
        return format_string(context, "tanh(matmul(t%d, transpose(t%d, 1, 2)) / %d)", from, other,
                             (int)value_of(before.sizes[2]));
    case 9:
        return format_string(context, "dropout(t%d, 0.25)", from);
    case 10: {
        int heads = (int)divisor_of(writer, shape->sizes[2]);
        return format_string(context, "attention(t%d, t%d, t%d, %d, dropout = 0.25, causal = %s)", from,
                             other, from, heads, ONE_OF(writer, "true", "false"));
    }
    case 11:
    case 12:
    case 13:
        return add_block(writer, from, other, shape);
    case 14:
    case 15:
        return add_group(writer, from, shape);
    default:
        return add_linear(writer, from, shape);
    }
}

const char *random_model(Context *context, unsigned seed, int steps) {
    Writer writer = {context, seed * 2654435761U, .text = {.context = context}};
    Tensor input = {{below(&writer, 2) ? BATCH : SAMPLES, 3, 12}};
    const char *batch = input.sizes[0] == BATCH ? "batch" : "4";
    text_printf(&writer.text, "%sinput x: f32[%s, 3, 12]%s\ninput ids: i64[%s, 3]\n",
                input.sizes[0] == BATCH ? "dim batch\n" : "", batch,
                below(&writer, 2) ? split_or_not(&writer) : "", batch);
    text_add(&writer.text, BLOCK);
    text_printf(&writer.text, "layer table = embedding(7, 12)\nshard \"table\": %s\n",
                ONE_OF(&writer, "vocab", "replicate"));
    text_add(&writer.text, "layer head = linear(12, 7, tie = table)\nt0 = x\nt1 = table(ids) * 50\n");
    text_add(&writer.text, ONE_OF(&writer, "loss = mean(t0 * t1)\n",
                                  "loss = cross_entropy(head(t0), ids, ignore_index = 3)\n", LONG_HEAD));
    VEC_PUSH(context, &writer.tensors, input);
    VEC_PUSH(context, &writer.tensors, input);
    while (writer.tensors.count < steps) {
        int count = writer.tensors.count, from = below(&writer, 3) ? count - 1 : below(&writer, count);
        Tensor shape = writer.tensors.items[from];
        // Starts over from an input once a chain has grown large.
        if (value_of(shape.sizes[0]) * value_of(shape.sizes[1]) * value_of(shape.sizes[2]) > 500) {
            from = below(&writer, 2);
            shape = writer.tensors.items[from];
        }
        const char *expression = add_step(&writer, from, &shape);
        text_printf(&writer.text, "t%d = %s\n", count, expression);
        if (below(&writer, 3) == 0 || count == steps - 1)
            text_printf(&writer.text, "loss = loss + mean(tanh(t%d))\noutput t%d%s\n", count, count,
                        split_or_not(&writer));
        VEC_PUSH(context, &writer.tensors, shape);
    }
    text_add(&writer.text, "output loss\n");
    return text_string(&writer.text);
}
