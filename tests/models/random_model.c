#include "tests/models/random_model.h"

#include "support/vector.h"

#include <stdlib.h>

typedef struct {
    int sizes[3];
} Tensor;

typedef struct {
    Context *context;
    unsigned state;
    Text text;
    VEC(Tensor) tensors; // t0, t1, ...
} Writer;

static int below(Writer *writer, int limit) {
    return rand_r(&writer->state) / 16 % limit;
}

#define ONE_OF(writer, ...) \
    (((const char *[]){__VA_ARGS__})[below(writer, COUNT_OF(((const char *[]){__VA_ARGS__})))])

static int divisor_of(Writer *writer, int number) {
    int divisor = 1 + below(writer, number);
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

static const char *add_linear(Writer *writer, int from, Tensor *shape) {
    int layer = writer->tensors.count, features = 2 * (1 + below(writer, 9));
    text_printf(&writer->text, "layer fc%d = %s(%d, %d)\n", layer, ONE_OF(writer, "linear", "conv1d"),
                shape->sizes[2], features);
    text_printf(&writer->text, "shard \"fc%d\": %s\n", layer,
                ONE_OF(writer, "column", "column", "column(parts = 2)", "row", "row", "replicate"));
    shape->sizes[2] = features;
    return format_string(writer->context, "fc%d(t%d) * 12", layer, from);
}

static const char *add_reshape(Writer *writer, int from, Tensor *shape) {
    int axis = below(writer, 2), merged = shape->sizes[axis] * shape->sizes[axis + 1];
    shape->sizes[axis] = divisor_of(writer, merged);
    shape->sizes[axis + 1] = merged / shape->sizes[axis];
    return format_string(writer->context, "reshape(t%d, [%d, %d, %d])", from, shape->sizes[0],
                         shape->sizes[1], shape->sizes[2]);
}

static const char *add_split(Writer *writer, int from, int axis, Tensor *shape) {
    int first = (shape->sizes[axis] + 1) / 2;
    text_printf(&writer->text, "piece, rest = split(t%d, [%d, %d], axis = %d)\n", from, first,
                shape->sizes[axis] - first, axis);
    shape->sizes[axis] = first;
    return "piece";
}

static const char *add_step(Writer *writer, int from, Tensor *shape) {
    Context *context = writer->context;
    int axis = below(writer, 3), other = one_like(writer, from), heads = divisor_of(writer, shape->sizes[2]);
    Tensor before = *shape;
    switch (below(writer, 14)) {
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
                             before.sizes[2]);
    case 9:
        return format_string(context, "attention(t%d, t%d, t%d, %d, dropout = 0.25, causal = %s)", from,
                             other, from, heads, ONE_OF(writer, "true", "false"));
    case 10:
        return format_string(context, "dropout(t%d, 0.25)", from);
    default:
        return add_linear(writer, from, shape);
    }
}

const char *random_model(Context *context, unsigned seed, int steps) {
    Writer writer = {context, seed * 2654435761U, {.context = context}, {0}};
    text_printf(&writer.text, "input x: f32[4, 3, 12]%s\ninput ids: i64[4, 3]\n", split_or_not(&writer));
    text_printf(&writer.text, "layer table = embedding(7, 12)\nshard \"table\": %s\n",
                ONE_OF(&writer, "vocab", "replicate"));
    text_add(&writer.text, "t0 = x\nt1 = table(ids) * 50\nloss = mean(t0 * t1)\n");
    VEC_PUSH(context, &writer.tensors, (Tensor){{4, 3, 12}});
    VEC_PUSH(context, &writer.tensors, (Tensor){{4, 3, 12}});
    while (writer.tensors.count < steps) {
        int count = writer.tensors.count, from = below(&writer, 3) ? count - 1 : below(&writer, count);
        Tensor shape = writer.tensors.items[from];
        // Starts over from an input once a chain has grown large.
        if (shape.sizes[0] * shape.sizes[1] * shape.sizes[2] > 500) {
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
