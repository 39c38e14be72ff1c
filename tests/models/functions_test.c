// The kernels' own exp, log, tanh and erf against the C library's, element by element.
#include "tests/models/run.h"

#include <float.h>
#include <math.h>

enum { SAMPLES = 6000 };

static double exact_gelu(double x) {
    return 0.5 * x * erfc(-x / sqrt(2));
}

static double tanh_gelu(double x) {
    return x / (1 + exp(-2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

// The error may be `relative` of the result plus `absolute`.
static const struct {
    const char *name;
    double (*reference)(double);
    double relative, absolute;
} FUNCTIONS[] = {
    {"a", exp, 3e-7, 2 * FLT_MIN},     {"b", log, 4e-7, 0},           {"c", tanh, 6e-7, 0x1p-149},
    {"d", sigmoid, 4e-7, 2 * FLT_MIN}, {"e", exact_gelu, 4e-7, 6e-7}, {"f", tanh_gelu, 4e-7, 1e-7},
};

TEST(functions_are_accurate) {
    static const float corners[] = {0,     1,      0.3F,    0.6F,    87.3F,    88.7F,
                                    88.8F, 1e-42F, FLT_MIN, FLT_MAX, INFINITY, NAN};
    float *x = NEW_ARRAY(test_context, float, 2 * SAMPLES);
    for (int i = 0; i < SAMPLES; i++) {
        x[i] = i < COUNT_OF(corners) ? corners[i]
               : i % 2               ? 0.002F * (float)i
                                     : powf(2, -60 + 0.02F * (float)i);
        x[SAMPLES + i] = -x[i];
    }
    shardc_tensors *inputs = make_tensors("");
    must(shardc_tensors_add_memory(inputs, "x", SHARDC_F32, 1, (int64_t[]){2 * SAMPLES}, x));
    shardc_model *model =
        open_text("dim n\ninput x: f32[n]\na = exp(x)\nb = log(x)\nc = tanh(x)\nd = sigmoid(x)\n"
                  "e = gelu(x)\nf = gelu(x, approximate = \"tanh\")\noutput a, b, c, d, e, f",
                  "");
    shardc_tensors *outputs = run_model(model, NULL, inputs);
    for (int j = 0; j < COUNT_OF(FUNCTIONS); j++) {
        const float *got = floats_of(outputs, FUNCTIONS[j].name).values;
        for (int i = 0; i < 2 * SAMPLES; i++) {
            double wanted = FUNCTIONS[j].reference(x[i]);
            bool close = isfinite(got[i]) && fabs(got[i] - wanted) <=
                                                 FUNCTIONS[j].relative * fabs(wanted) + FUNCTIONS[j].absolute;
            if (!close && got[i] != (float)wanted && !(isnan(got[i]) && isnan(wanted)))
                ck_abort_msg("output %s of %.9g is %.9g, not %.9g", FUNCTIONS[j].name, x[i], got[i], wanted);
        }
    }
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, functions_are_accurate);
}
