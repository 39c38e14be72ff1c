#include "tests/cuda/plain_attention.h"

#include "tests/cuda/steps.h"

#include <math.h>

typedef struct {
    int64_t sample, query, head, kv_head;
    int64_t place; // among [batch, queries, heads]
} Query;

static const float *head_at(const Heads *heads, int64_t sample, int64_t row, int64_t head) {
    return heads->values + sample * heads->sample_stride + row * heads->row_stride + head * heads->size;
}

static Sums make_sums(Context *context, int64_t count) {
    return (Sums){NEW_ARRAY(context, double, count), NEW_ARRAY(context, double, count), count};
}

static void add_row(Sums *sums, int64_t place, double factor, double magnitude, const float *row,
                    int64_t size) {
    for (int64_t i = 0; i < size; i++) {
        sums->values[place * size + i] += factor * row[i];
        sums->magnitudes[place * size + i] += magnitude * fabsf(row[i]);
    }
}

static double dot(const float *a, const float *b, int64_t size, double *magnitude) {
    double sum = *magnitude = 0;
    for (int64_t i = 0; i < size; i++) {
        sum += (double)a[i] * b[i];
        *magnitude += fabs((double)a[i] * b[i]);
    }
    return sum;
}

// Returns the logarithm of the denominator, or 0 if the query sees no key.
static double softmax(const PlainAttention *p, Query at, double *weights) {
    double largest = -INFINITY, total = 0, unused;
    int64_t own_key = at.query + (p->starts ? p->starts[at.sample] : 0);
    for (int64_t key = 0; key < p->keys; key++) {
        bool hidden = (p->causal && key > own_key) || (p->mask && p->mask[at.sample * p->keys + key] == 0);
        double product = dot(head_at(&p->q, at.sample, at.query, at.head),
                             head_at(&p->k, at.sample, key, at.kv_head), p->q.size, &unused);
        weights[key] = hidden ? -INFINITY : product / sqrt((double)p->q.size);
        largest = fmax(largest, weights[key]);
    }
    for (int64_t key = 0; key < p->keys; key++)
        total += weights[key] = largest == -INFINITY ? 0 : exp(weights[key] - largest);
    for (int64_t key = 0; key < p->keys && total > 0; key++)
        weights[key] /= total;
    return total > 0 ? largest + log(total) : 0;
}

static double dropout_factor(const PlainAttention *p, Query at, int64_t key) {
    if (p->dropout == 0)
        return 1;
    int64_t index = (p->streams[at.sample * p->heads + at.head] * p->queries + at.query) * p->keys + key;
    return (double)host_random(p->key, p->step, index) >= floor(ldexp(p->dropout, 32)) ? 1 / (1 - p->dropout)
                                                                                       : 0;
}

static void attend(const PlainAttention *p, Query at, double *weights, PlainResults *results) {
    const float *q = head_at(&p->q, at.sample, at.query, at.head);
    const float *out_gradient = head_at(&p->out_gradient, at.sample, at.query, at.head);
    results->log_sum.values[at.place] = softmax(p, at, weights);
    results->log_sum.magnitudes[at.place] = 1 + log1p((double)p->keys);
    for (int64_t key = 0; key < p->keys; key++) {
        double kept = weights[key] * dropout_factor(p, at, key);
        int64_t key_place = (at.sample * p->keys + key) * p->kv_heads + at.kv_head;
        add_row(&results->out, at.place, kept, kept, head_at(&p->v, at.sample, key, at.kv_head), p->v.size);
        add_row(&results->gradients[2], key_place, kept, kept, out_gradient, p->v.size);
    }
    double *delta = &results->delta.values[at.place], scale = 1 / sqrt((double)p->q.size);
    for (int64_t i = 0; i < p->v.size; i++)
        *delta += results->out.values[at.place * p->v.size + i] * out_gradient[i];
    for (int64_t key = 0; key < p->keys; key++) {
        double factor = dropout_factor(p, at, key), magnitude;
        double slope = dot(out_gradient, head_at(&p->v, at.sample, key, at.kv_head), p->v.size, &magnitude);
        slope = scale * weights[key] * (factor * slope - *delta);
        magnitude = scale * weights[key] * (factor * magnitude + fabs(*delta));
        int64_t key_place = (at.sample * p->keys + key) * p->kv_heads + at.kv_head;
        add_row(&results->gradients[0], at.place, slope, magnitude,
                head_at(&p->k, at.sample, key, at.kv_head), p->k.size);
        add_row(&results->gradients[1], key_place, slope, magnitude, q, p->q.size);
    }
}

PlainResults attend_plainly(Context *context, const PlainAttention *p) {
    int64_t places = p->batch * p->queries * p->heads, key_places = p->batch * p->keys * p->kv_heads;
    PlainResults results = {
        make_sums(context, places * p->v.size),
        make_sums(context, places),
        make_sums(context, places),
        {make_sums(context, places * p->q.size), make_sums(context, key_places * p->k.size),
         make_sums(context, key_places * p->v.size)},
    };
    double *weights = NEW_ARRAY(context, double, p->keys);
    for (int64_t place = 0; place < places; place++) {
        int64_t head = place % p->heads, row = place / p->heads;
        attend(p, (Query){row / p->queries, row % p->queries, head, (p->first_head + head) / p->group, place},
               weights, &results);
    }
    return results;
}
