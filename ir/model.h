// What a source declares: dims, inputs, parameters and layers. Every graph of a model shares it.
#pragma once

#include "ir/recipe.h"
#include "ir/size.h"
#include "ir/strategy.h"

typedef VEC(Size) Sizes;

// What a model says about its inputs besides their types: which may be left out, and which values are wrong.
// The host applies these rules before a run, so one program serves every choice of inputs.
typedef enum {
    // These give the values of an input that is left out.
    RULE_ZEROS,
    RULE_ONES,
    RULE_POSITIONS,
    RULE_CONSECUTIVE, // positions too, but given ones must go up by one; `other` is the mask, or NULL
    // With these, the outputs that need the input are left out with it.
    RULE_OPTIONAL,
    RULE_RENAMED, // it may be given as `other`
    RULE_SHIFTED, // `other` may be given, and is moved one place towards the start; `number` fills the end
    // These declare no input.
    RULE_REFUSED,  // a tensor of this name is an error, and `other` says why
    RULE_NEXT_IDS, // the compiler found that these targets follow the ids `other`; `number` is ignored
    RULE_UNPADDED, // it found a causal model that reads neither this mask nor the positions `other`
    RULE_KINDS,
} InputRuleKind;

typedef struct {
    InputRuleKind kind;
    const char *name, *other;
    int64_t number;
    Names outputs; // those that are left out with it
} InputRule;

typedef VEC(InputRule) InputRules;

// As a source spells them.
extern const char *const INPUT_RULE_NAMES[RULE_NEXT_IDS];
extern const InputRule UNPADDED_RULE;

// What the source says after the name's '=', or NULL.
const InputRule *find_input_rule(const InputRules *rules, const char *name);

// These accept NULL.
bool rule_gives_values(const InputRule *rule);
bool rule_gives_positions(const InputRule *rule);
// The other name under which the input may be given, or NULL.
const char *rule_other_name(const InputRule *rule);

typedef enum {
    INIT_NORMAL,
    INIT_ZEROS,
    INIT_ONES,
    INIT_UNIFORM, // within plus or minus the deviation
    // Masks of the `keep` largest parts of the parameter `source`.
    INIT_LARGEST_ELEMENTS, // which has its output features on `axis`
    INIT_LARGEST_BLOCKS,   // each entry stands for an equal stretch of `axis`
} InitKind;

typedef struct {
    InitKind kind;
    double deviation;
    const char *source;
    int64_t keep;
    int axis;
} Initializer;

typedef struct Packing Packing;

// An input or a parameter.
typedef struct {
    const char *name;
    const Site *site;
    DType declared;
    Shape shape;             // of the whole tensor
    int split_axis;          // an input's `split(axis)`, from 0, or NO_AXIS
    Initializer initializer; // of a parameter
    Names aliases;           // what a file may call a tied weight instead
    bool frozen;             // it has no gradient
    bool optional;           // weights may lack it
    int clock;               // the row of the controls that its update reads
    const char *teacher;     // under layer reduction, its name in the teacher; else NULL
    const Packing *packing;  // NULL unless it is stored as integers
    bool has_rows;           // of a cache: each sequence's part is one stretch of memory
} Declaration;

// A weight [out, in] is (code - zero) * scale, with a scale and a zero for each of some equal runs.
struct Packing {
    int bits;
    Declaration *scales, *zeros;
};

#define SCALES_SUFFIX "_scale"
#define ZEROS_SUFFIX "_zero"
#define STATIC_RANGE "activation_quantizer.x_min_max"

// These are in ir/compression.h.
typedef struct Quantizer Quantizer;
typedef struct WeightCompression WeightCompression;

// What a compiled program keeps of its compression.
typedef struct {
    uint64_t fingerprint;       // of the configuration; 0 for none
    int64_t starts[TECHNIQUES]; // in updates
    const char *teacher_mark;   // under layer reduction, a parameter that any teacher has; else NULL
} CompressionSummary;

typedef enum { LAYER_LINEAR, LAYER_EMBEDDING, LAYER_NORM } LayerKind;
typedef enum { STYLE_REPLICATE, STYLE_COLUMN, STYLE_ROW, STYLE_VOCAB } StyleKind;

typedef struct {
    StyleKind kind;
    Sizes parts;      // a column's stated parts, which add up to its output features; else empty
    const Site *site; // of the `shard` line; NULL if none names the layer
} Style;

// A built-in layer. conv1d is a linear layer with output_axis 1.
typedef struct {
    const char *path;
    LayerKind kind;
    Declaration *weight; // a tied layer points to its owner's
    Declaration *bias;   // NULL if it has none
    int output_axis;     // a linear layer's weight has its output features on this axis
    Style style;
    int type_offset;                  // in the source
    const char *module;               // the path of the one that declares it, or ""
    WeightCompression *compression;   // NULL unless its weight is compressed
    const Quantizer *input_quantizer; // NULL unless its input is quantised
    Declaration *input_range;         // if that is static
} Layer;

typedef struct {
    const char *name;
    int64_t preset; // from -D, or -1
} Dim;

// A top-level const that -D can set, with the value in force, spelt by constant_spelling.
typedef struct {
    const char *name, *value;
} Constant;

typedef VEC(Constant) Constants;

// NULL if there is none of that name.
const char *constants_find(const Constants *constants, const char *name);

// Holds for some dims only, so it is checked when they are known: `size` is whole and not negative,
// and also not zero if `positive`.
typedef struct {
    Size size;
    bool positive;
    const Site *site;
    const char *limit; // if set, `size` is what a length leaves of `most` positions, and this says why
    int64_t most;
} Requirement;

typedef struct PassWatch PassWatch;

typedef struct {
    Context *context;
    SizeTable *sizes;
    Mesh mesh;
    Strategy strategy;
    VEC(Dim) dims;
    Constants constants;
    VEC(Declaration *) inputs, parameters;
    InputRules input_rules;
    VEC(Layer *) layers;
    VEC(Requirement) requirements;
    bool has_shard_lines;
    CompressionSummary compression;
    Declaration controls, random; // as ir/recipe.h lists them
    Decoding decoding;            // as the passes of generation find it
    PassWatch *watch;             // NULL unless a pass is to print its graph
} Model;

Model *model_create(Context *context);
// It may gain dims and requirements that the original does not see. Its declarations and layers are shared.
Model *model_copy(const Model *model);
// The first axis of the first input that has one, or NULL.
Size model_batch(const Model *model);

static inline bool model_rewrites(const Model *model, RewriteKind kind) {
    return !(model->strategy.disabled_rewrites >> kind & 1);
}

// The error for a length that breaks a requirement with a limit.
const char *past_limit_text(Context *context, int64_t length, int64_t most, const char *limit);
const char *style_name(StyleKind kind);
// One spelling for equal values: "1e3", "1000.0" and "1000" agree, and so do "tanh" with and without quotes.
const char *constant_spelling(Context *context, const char *value);
