#include "ir/compression.h"

#include <math.h>

const char *technique_name(Technique technique) {
    static const char *const names[] = {"weight_quantization", "activation_quantization", "sparse_pruning",
                                        "row_pruning", "head_pruning"};
    return names[technique];
}

unsigned layer_techniques(const Layer *layer) {
    unsigned techniques = layer->input_quantizer ? 1U << TECHNIQUE_ACTIVATIONS : 0;
    for (Technique technique = 0; layer->compression && technique < TECHNIQUES; technique++)
        techniques |= (unsigned)(layer->compression->deciders[technique] != NULL) << technique;
    return techniques;
}

int64_t keep_count(double dense_ratio, int64_t count) {
    return (int64_t)fmin(ceil(dense_ratio * (double)count), (double)count);
}

Quantizer *quantizer_create(Context *context, int bits, bool asymmetric) {
    Quantizer *quantizer = NEW(context, Quantizer);
    quantizer->asymmetric = asymmetric;
    VEC_PUSH(context, &quantizer->phases, (QuantizerPhase){.bits = bits});
    return quantizer;
}

const QuantizerPhase *quantizer_phase(const Quantizer *quantizer, int64_t updates) {
    const QuantizerPhase *current = NULL;
    VEC_EACH (phase, &quantizer->phases)
        current = phase->start <= updates ? phase : current;
    return current;
}
