// shardc: compiles a model written for one device into a program for any number of ranks.
//
// A function that can fail returns NULL, or an error that the caller frees. The library never prints
// or exits, and models share nothing but the devices. A handle is used by one thread at a time; the `free`
// functions accept NULL. A call that fails to make a handle sets it to NULL. Strings and arrays that come
// from a handle last as long as it does.
#ifndef SHARDC_H
#define SHARDC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Such as "0.1.0".
const char *shardc_version(void);

// Errors

typedef struct shardc_error shardc_error;

// The command's exit statuses: bad input or a failed run; options or arguments that make no sense.
enum { SHARDC_FAILED = 1, SHARDC_BAD_USAGE = 2 };

int shardc_error_status(const shardc_error *error);
// One or more lines, such as "model.sg:3:5: error: ...".
const char *shardc_error_message(const shardc_error *error);
void shardc_error_free(shardc_error *error);

// Options

typedef struct shardc_options shardc_options;
// Gets what is not an error. It may be called on any thread, but on one at a time for a handle.
typedef void shardc_notice_handler(void *user, const char *message);

shardc_error *shardc_options_create(shardc_options **options);
// Named and written as on the command line: ("tp", "4"), ("D", "width=128"), ("per-rank", NULL).
shardc_error *shardc_options_set(shardc_options *options, const char *name, const char *value);
void shardc_options_on_notice(shardc_options *options, shardc_notice_handler *handler, void *user);
// For a failure that cannot be returned, since a call into CUDA, NCCL or MPI never ends. The handler gets the
// error, on any thread, and should end the process. Without one, the call goes on waiting.
void shardc_options_on_stuck(shardc_options *options, shardc_notice_handler *handler, void *user);
void shardc_options_free(shardc_options *options);

// Jobs: one rank in each process that a launcher has started
//
// All processes make the same calls in the same order, one at a time. An error that all have leaves the job
// usable; any other fails the job, and so the calls of all. A process that runs alone has the job NULL.

typedef struct shardc_job shardc_job;

// Waits for the other processes. Models that are then opened with these options run as one rank of the job,
// which must outlive them. Only rank 0 gets outputs, weights and comparisons, and writes checkpoints.
shardc_error *shardc_job_join(shardc_options *options, shardc_job **job);
int shardc_job_rank(const shardc_job *job);
int shardc_job_size(const shardc_job *job);
// Whether this is the lowest rank on its machine.
int shardc_job_leads_machine(const shardc_job *job);
// Sets in `flags` the bits that any process has set, for deciding together.
shardc_error *shardc_job_any(shardc_job *job, unsigned *flags);
// Tells the others of an error, as sessions, trainers and generators do by themselves. Gives whether all have
// had the same.
int shardc_job_report(shardc_job *job, const char *message);
// For a handler of SIGTERM: gives up on a silent rank now, before the launcher kills this one.
void shardc_job_hurry(shardc_job *job);
// Waits for the others, and frees the job, even after an error.
shardc_error *shardc_job_leave(shardc_job *job);

// Tensors: a named collection, in files or in memory

typedef struct shardc_tensors shardc_tensors;

typedef enum { SHARDC_F32, SHARDC_BF16, SHARDC_F16, SHARDC_I32, SHARDC_I64, SHARDC_F64 } shardc_dtype;

typedef struct {
    const char *name;
    shardc_dtype dtype; // a file's other types count as SHARDC_F32 or, if they are integers, as SHARDC_I64
    int rank;
    const int64_t *sizes;
    int64_t elements;
} shardc_tensor_info;

shardc_error *shardc_tensors_create(shardc_tensors **tensors);
// A safetensors file, an index or a folder. Data is read when it is needed.
shardc_error *shardc_tensors_add_safetensors(shardc_tensors *tensors, const char *path);
shardc_error *shardc_tensors_add_npy(shardc_tensors *tensors, const char *name, const char *path);
// Dense and row-major. The data is not copied, and must outlive the collection.
shardc_error *shardc_tensors_add_memory(shardc_tensors *tensors, const char *name, shardc_dtype dtype,
                                        int rank, const int64_t *sizes, const void *data);
int shardc_tensors_count(const shardc_tensors *tensors);
// `index` is from 0 to the count - 1.
shardc_tensor_info shardc_tensors_info(const shardc_tensors *tensors, int index);
// The file that holds it, or "memory".
const char *shardc_tensors_origin(const shardc_tensors *tensors, int index);
// Converts a tensor of `elements` elements to SHARDC_F32 or SHARDC_I64.
shardc_error *shardc_tensors_read(shardc_tensors *tensors, const char *name, shardc_dtype dtype,
                                  int64_t elements, void *destination);
// As one safetensors file, which appears whole or not at all. It replaces what this call has saved, and
// otherwise only what shardc_check_replaceable allows; for a run's outputs, the option "overwrite" of their
// model applies.
shardc_error *shardc_tensors_save(shardc_tensors *tensors, const char *path);
void shardc_tensors_free(shardc_tensors *tensors);

// Whether a save to `path` could start, for asking before a long run. It leaves nothing behind.
shardc_error *shardc_check_writable(const char *path);
// Whether a save could start, and the file that is there may go: it is empty, or a result that shardc can
// make again, or the options, which may be NULL, have "overwrite". Every call that writes a file keeps to
// this.
shardc_error *shardc_check_replaceable(const shardc_options *options, const char *path);

// Models

typedef struct shardc_model shardc_model;

typedef struct {
    const char *type;      // such as "c_allreduce_sum"
    const char *layer;     // a dotted path, or ""
    const char *mesh_axis; // of a collective, else NULL
} shardc_op;

// A source, a compiled program, a Hugging Face folder, or the name of a model in the Hugging Face cache. The
// options are copied, and may be NULL.
shardc_error *shardc_model_open(const char *path, const shardc_options *options, shardc_model **model);
// `name` stands for the file in messages.
shardc_error *shardc_model_from_text(const char *name, const char *text, const shardc_options *options,
                                     shardc_model **model);
// `stage` is "shard" (straight after sharding), "grad" (with the backward pass) or "final" (as executed).
shardc_error *shardc_model_ops(shardc_model *model, const char *stage, const shardc_op **ops, int *count);
// The ops, one rank's groups and parameter shapes, and the layers' styles, as `shardc ops --json` prints
// them.
shardc_error *shardc_model_json(shardc_model *model, const char *stage, const char **json);
// `kind` is "ir", "c", "cuda", "dot" or, for a Hugging Face model, "source". A compiled program also gives
// the "source", "options", "plan" and "config" that it was compiled from.
shardc_error *shardc_model_emit(shardc_model *model, const char *kind, const char **text);
// Writes that text or, if `kind` is NULL, a compiled program.
shardc_error *shardc_model_save(shardc_model *model, const char *kind, const char *path);
// The layers' styles, and for each rank the memory, the collectives and the predicted time, as `shardc plan`
// prints them. `format` is "text", "json" or "html", which runs Graphviz. It is also written to `path`,
// unless that is NULL.
shardc_error *shardc_model_plan(shardc_model *model, const char *format, const char *path, const char **text);

// Of the model's own parameters, without what compression stores. Bytes are those of the tensors in the
// files.
typedef struct {
    int64_t parameters_before, parameters_after, bytes_before, bytes_after;
} shardc_export_sizes;

// Writes model.safetensors and model.sg into the folder, with the compression of "config" made permanent, and
// as "packed" and "conv1d-to-linear" say. Only "overwrite" lets it replace a model. The weights are as for a
// session. `sizes` may be NULL.
shardc_error *shardc_model_export(shardc_model *model, const shardc_tensors *weights, const char *folder,
                                  shardc_export_sizes *sizes);
// Whether `path` is the model's file, or the config or the weights in its folder.
int shardc_model_reads(const shardc_model *model, const char *path);
void shardc_model_free(shardc_model *model);

// Sessions: a model on its devices

typedef struct shardc_session shardc_session;

// Without weights, they are those of the model's folder, or else drawn from the seed, which a pretrained
// model allows only with "random-weights". The model and the weights must outlive the session.
shardc_error *shardc_session_create(shardc_model *model, const shardc_tensors *weights,
                                    shardc_session **session);
// The caller frees the outputs. The inputs' sizes may change from run to run, and a failed run leaves the
// session usable. The first run checks its inputs, the weights and the memory, and only then compiles and
// loads.
shardc_error *shardc_session_run(shardc_session *session, const shardc_tensors *inputs,
                                 shardc_tensors **outputs);

// What a rank has really done, to hold against shardc_model_plan. It is zeros if this process has no such
// rank.
typedef struct {
    int64_t allocated_bytes;               // on its device, now
    int64_t collectives, collective_bytes; // executed so far
} shardc_usage;

shardc_usage shardc_session_usage(const shardc_session *session, int rank);
// Writes what has run so far to the file of the option "trace", as a Chrome trace. `table`, which may be
// NULL, gets the time by kernel, until the next such call. In a job, rank 0 writes for all, and the others
// get "".
shardc_error *shardc_session_save_trace(shardc_session *session, const char **table);
void shardc_session_free(shardc_session *session);

// Training: minimises the output `loss`, as the model's options say

typedef struct shardc_trainer shardc_trainer;

typedef struct {
    int64_t steps;     // taken so far, also before a resume
    int64_t last_step; // the option "steps", or 0
    int64_t samples;   // of one step
    int64_t tokens;    // of one step; 0 unless the option "data" gives tokens
} shardc_training_info;

typedef struct {
    int64_t step; // from 1
    double loss;
    double grad_norm; // before clipping; not finite if the step is skipped
    double learning_rate, loss_scale;
    double seconds;
    int skipped;                  // f16 overflowed, and no weight changed
    int evaluation_due, save_due; // by the options "eval-every" and "save-every", or as the last step
} shardc_step_result;

// Of a step, on all ranks together. A rate that has no meaning, or is not known, is NaN.
typedef struct {
    double tokens_per_second; // needs the input `input_ids`
    double flops_per_second;  // of the model's matmuls and attention, forward and backward
    double mfu;               // those as a share of the devices' peak, from 0 to 1
    int64_t memory_bytes;     // the most that a rank of this process holds
} shardc_throughput;

// It checks the data, the checkpoint of "resume" and the folder of "save", and only then compiles and loads.
// Without "data", the first step loads. Without a checkpoint, the weights are as for a session. They and the
// model must outlive the trainer.
shardc_error *shardc_trainer_create(shardc_model *model, const shardc_tensors *weights,
                                    shardc_trainer **trainer);
shardc_training_info shardc_trainer_info(const shardc_trainer *trainer);
// Of the last step, also before a resume. NaN if there is none, or the checkpoint does not record it.
double shardc_trainer_last_loss(const shardc_trainer *trainer);
// With the option "data", `batch` is NULL. Without it, it has a tensor for each input, with "batch" samples
// on the first axis; the other sizes may change from step to step. After bad data or a loss that is not
// finite, the trainer is as it was before the call. With "data" and "save", it has then saved its finished
// steps.
shardc_error *shardc_trainer_step(shardc_trainer *trainer, const shardc_tensors *batch,
                                  shardc_step_result *result);
// Of the last step that this trainer has finished. Before the first, the rates are NaN.
shardc_throughput shardc_trainer_throughput(const shardc_trainer *trainer);
// A copy of the parameters as they are now, whole and in f32, which the caller frees.
shardc_error *shardc_trainer_weights(shardc_trainer *trainer, shardc_tensors **weights);
// The mean loss of the batches of "eval-data", with dropout off.
shardc_error *shardc_trainer_evaluate(shardc_trainer *trainer, double *loss);
// To the folder of "save". The checkpoint there stays whole until the new one is.
shardc_error *shardc_trainer_save(shardc_trainer *trainer);
shardc_usage shardc_trainer_usage(const shardc_trainer *trainer, int rank);
// Works as shardc_session_save_trace does.
shardc_error *shardc_trainer_save_trace(shardc_trainer *trainer, const char **table);
void shardc_trainer_free(shardc_trainer *trainer);

// Generation: extends prompts, by the input `input_ids` and the output `logits`

typedef struct shardc_generator shardc_generator;

typedef struct {
    const int64_t *ids;
    int64_t count;
} shardc_prompt;

// The weights are as for a session. They and the model must outlive the generator.
shardc_error *shardc_generator_create(shardc_model *model, const shardc_tensors *weights,
                                      shardc_generator **generator);
// Ends earlier sequences, and checks and copies the prompts. A prompt that begins as one of those sequences
// does is computed only from where they part, unless "no-reuse" is set. That, "max-new-tokens", "sample",
// "repetition-penalty", "temperature", "top-k", "top-p", "min-p", "eos" and "seed" come from `options`, or
// from the model's if that is NULL.
shardc_error *shardc_generator_start(shardc_generator *generator, const shardc_options *options,
                                     const shardc_prompt *prompts, int count);
// Gives each prompt's next id, or -1 if its sequence has ended. `extended` counts the others, so 0 is the
// end. The first call compiles and loads. An error ends all sequences. A GPU works on the following ids
// between calls.
shardc_error *shardc_generator_next(shardc_generator *generator, int64_t *ids, int *extended);
// The `count` logits that a prompt's last id was chosen from, until the next call; NULL before its first id.
// They are the model's, without the repetition penalty. This fetches them from the devices, so all processes
// of a job must call it. If that fails, it gives a notice and NULL.
const float *shardc_generator_logits(const shardc_generator *generator, int prompt, int64_t *count);

// Positions of all sequences, since the last start.
typedef struct {
    int64_t reused; // of the prompts, which the cache already held
    int64_t computed;
    int64_t padding; // computed besides, to fill a batch or a chunk
} shardc_positions;

shardc_positions shardc_generator_positions(const shardc_generator *generator);
// Works as shardc_session_save_trace does.
shardc_error *shardc_generator_save_trace(shardc_generator *generator, const char **table);
void shardc_generator_free(shardc_generator *generator);

// Checking

typedef struct {
    const char *name;
    double error;     // the largest difference; infinite if only one side is finite somewhere
    double tolerance; // 0 for integers
} shardc_comparison;

// Runs the model unsharded and sharded, and compares outputs and gradients. Without inputs, it draws random
// ones. Results that differ are not an error of this call.
shardc_error *shardc_model_verify(shardc_model *model, const shardc_tensors *weights,
                                  const shardc_tensors *inputs, const shardc_comparison **comparisons,
                                  int *count);

// Measures this CPU, and gives a machine file, which lasts as long as the options. It is also written to
// `path`, unless that is NULL.
shardc_error *shardc_measure(shardc_options *options, const char *path, const char **text);

// A field that is 0 or NULL has the default of `shardc bench-comm`.
typedef struct {
    const char *collectives; // such as "all-reduce,all-gather"
    int64_t min_bytes, max_bytes, factor, iterations;
} shardc_comm_trials;

// Times and checks the collectives on the options' mesh and device. `trials` may be NULL, and `format` is
// "text" or "json". Wrong values are an error, but still give the text, which lasts as long as the options. A
// machine file with the measured links is written to `machine_path`, unless that is NULL.
shardc_error *shardc_bench_comm(shardc_options *options, const shardc_comm_trials *trials, const char *format,
                                const char *machine_path, const char **text);

// Reports each device, library and compiler: what was found, or how to get it.
typedef void shardc_finding_handler(void *user, const char *subject, int found, const char *detail);
shardc_error *shardc_doctor(shardc_finding_handler *handler, void *user);

#ifdef __cplusplus
}
#endif

#endif
