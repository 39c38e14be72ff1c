// The top level of a configuration. Supporting another object means giving it a reader here, and taking its
// key off the ignored or the refused ones.
#include "driver/config/config.h"

#include <inttypes.h>
#include <math.h>
#include <sys/param.h>

static const char UNSUPPORTED[] =
    "this version of shardc does not support it, and it would change the result";

static const char REFUSED_KEYS[] =
    "quantize_training weight_quantization eigenvalue amp torch_autocast "
    "sparse_attention "
    "progressive_layer_drop curriculum_learning data_efficiency elasticity expert_parallel "
    "dataloader_drop_last";

// Logging, the layout of memory and traffic, and types of sums, which are always f32 here.
static const char IGNORED_KEYS[] =
    "steps_per_print wall_clock_breakdown memory_breakdown dump_state tensorboard wandb comet csv_monitor "
    "comms_logger flops_profiler timers autotuning activation_checkpointing aio checkpoint nebula compile "
    "graph_harvesting hybrid_engine pipeline tensor_parallel sequence_parallel_size vocabulary_size "
    "prescale_gradients gradient_predivide_factor sparse_gradients disable_allgather fp32_allreduce "
    "communication_data_type seq_parallel_comm_data_type seq_parallel_communication_data_type data_types "
    "use_data_before_expert_parallel_ zero_allow_untested_optimizer zero_force_ds_cpu_optimizer "
    "managed_gradient_accumulation disable_python_gc log_level datastates";

static const char IGNORED_ZERO_KEYS[] =
    "contiguous_gradients overlap_comm reduce_scatter reduce_bucket_size use_multi_rank_bucket_allreduce "
    "allgather_partitions allgather_bucket_size load_from_fp32_weights elastic_checkpoint offload_param "
    "offload_optimizer cpu_offload cpu_offload_param cpu_offload_params cpu_offload_use_pin_memory "
    "sub_group_size round_robin_gradients ignore_unused_parameters legacy_stage1 memory_efficient_linear "
    "zero_hpz_partition_size mics_shard_size mics_hierarchical_params_gather pipeline_loading_checkpoint "
    "override_module_apply log_trace_cache_warnings leaf_module compute_grad_norm "
    "retain_gpu_grad_partition_until_step parameter_alignment enable_sanity_checks reflow "
    "save_muon_momentum_buffer_in_memory";

// These may also start with "stage3_".
static const char *const IGNORED_STAGE_3_KEYS[] = {
    "prefetch_bucket_size",
    "param_persistence_threshold",
    "model_persistence_threshold",
    "max_live_parameters",
    "max_reuse_distance",
    "module_granularity_threshold",
    "use_all_reduce_for_fetch_params",
    "gather_16bit_weights_on_model_save",
    "gather_fp16_weights_on_model_save",
    "allgather_sequential",
};

static void read_batch(JsonSection *top, Config *config) {
    section_integer(top, "train_batch_size", 1, MAX_BATCH, &config->batch);
    section_integer(top, "train_micro_batch_size_per_gpu", 1, MAX_BATCH, &config->micro_batch);
    section_integer(top, "gradient_accumulation_steps", 1, MAX_MICRO_BATCHES, &config->micro_batches);
}

static void read_enabled(JsonSection *section, Config *config, DType precision) {
    bool enabled = false;
    if (!section_switch(section, "enabled", &enabled) || !enabled)
        return;
    if (config->has_precision && config->training.precision != precision)
        section_throw(section, "enabled", "so is fp16.enabled; choose one");
    config->has_precision = true;
    config->training.precision = precision;
}

static void read_fp16(JsonSection *top, Config *config) {
    LossScaling *scaling = &config->training.scaling;
    JsonSection fp16 = section_enter(top, "fp16");
    read_enabled(&fp16, config, DTYPE_F16);
    if (fp16.object)
        scaling->hysteresis = 2;
    int64_t power = 0;
    if (section_integer(&fp16, "initial_scale_power", 0, 100, &power))
        scaling->initial = ldexp(1, (int)power);
    section_integer(&fp16, "loss_scale_window", 1, MAX_STEPS, &scaling->window);
    section_integer(&fp16, "hysteresis", 0, MAX_STEPS, &scaling->hysteresis);
    section_switch(&fp16, "consecutive_hysteresis", &scaling->consecutive_hysteresis);
    section_number(&fp16, "min_loss_scale", 0, scaling->initial, &scaling->least);
    scaling->least = MAX(scaling->least, LEAST_LOSS_SCALE);
    double fixed = 0;
    section_number(&fp16, "loss_scale", 0, MAX_FACTOR, &fixed);
    if (fixed > 0 && fixed < LEAST_LOSS_SCALE)
        section_throw(&fp16, "loss_scale", "it takes 0, for a dynamic scale, or at least 2^-24");
    if (fixed > 0)
        *scaling = (LossScaling){.initial = fixed, .least = fixed};
    section_ignore(&fp16, "auto_cast");
    section_refuse(&fp16, "fp16_master_weights_and_grads", "master weights are always f32");
    section_finish(&fp16);
}

static void read_bf16(JsonSection *top, Config *config, const char *key) {
    JsonSection bf16 = section_enter(top, key);
    read_enabled(&bf16, config, DTYPE_BF16);
    section_ignore(&bf16, "auto_cast immediate_grad_update check_grad_overflow");
    section_refuse(&bf16, "bf16_master_weights_and_grads bf16_optimizer_states",
                   "master weights and moments are always f32");
    section_finish(&bf16);
}

static void read_zero(JsonSection *top, Config *config) {
    const json_t *old_form = section_value(top, "zero_optimization");
    if (json_is_boolean(old_form)) {
        config->zero = json_is_true(old_form);
        return;
    }
    JsonSection zero = section_enter(top, "zero_optimization");
    section_integer(&zero, "stage", 0, 3, &config->zero);
    section_ignore(&zero, IGNORED_ZERO_KEYS);
    for (int i = 0; i < COUNT_OF(IGNORED_STAGE_3_KEYS); i++) {
        const char *key = IGNORED_STAGE_3_KEYS[i];
        section_ignore(&zero, format_string(top->context, "%s stage3_%s", key, key));
    }
    section_refuse(&zero,
                   "zero_quantized_weights zero_quantized_nontrainable_weights zero_quantized_gradients "
                   "zeropp_loco_param zenflow",
                   UNSUPPORTED);
    section_finish(&zero);
}

Config config_defaults(void) {
    return (Config){.training = train_defaults(), .zero = -1};
}

Config config_parse(Context *context, const char *path, Bytes text) {
    Config config = config_defaults();
    config.path = path;
    SectionFile file = {.path = path};
    JsonSection top = section_of_file(context, &file, text);
    config.json = top.object;
    read_batch(&top, &config);
    config.has_optimizer = config_read_optimizer(&top, &config.training);
    config_read_scheduler(&top, &config.training.rate);
    config.open_rate = config_open_rate(&top);
    // The default of both DeepSpeed and transformers' Trainer.
    config.training.clip = 1;
    section_number(&top, "gradient_clipping", 0, MAX_FACTOR, &config.training.clip);
    read_fp16(&top, &config);
    read_bf16(&top, &config, "bf16");
    read_bf16(&top, &config, "bfloat16");
    read_zero(&top, &config);
    config_read_compression(&top, &config.compression);
    section_choice(&top, "gradient_allreduce_op", (const char *const[]){"mean", NULL}, &(int){0});
    section_refuse(&top, REFUSED_KEYS, UNSUPPORTED);
    section_ignore(&top, IGNORED_KEYS);
    section_finish(&top);
    config.ignored = file.ignored;
    config.warnings = file.warnings;
    return config;
}

void config_require_rate(Context *context, const Config *config) {
    if (config->open_rate)
        throw_usage(context,
                    "%s: %s is \"auto\", so train needs --lr RATE; without one, transformers' Trainer "
                    "takes 5e-5",
                    config->path, config->open_rate);
}

static void require_consistent_batch(Context *context, const Config *config, int data_ranks) {
    int64_t unit = MAX(config->micro_batch, 1) * MAX(config->micro_batches, 1) * data_ranks;
    bool complete = config->micro_batch && config->micro_batches;
    if (!config->batch || (complete ? config->batch == unit : config->batch % unit == 0))
        return;
    Text factors = {.context = context};
    if (config->micro_batch)
        text_printf(&factors, "train_micro_batch_size_per_gpu (%" PRId64 ") x ", config->micro_batch);
    if (config->micro_batches)
        text_printf(&factors, "gradient_accumulation_steps (%" PRId64 ") x ", config->micro_batches);
    throw_error(context,
                "%s: train_batch_size is %" PRId64 ", but it must be %s%s--dp (%d), which is %" PRId64
                "; change one of them, or override them with --batch",
                config->path, config->batch, complete ? "" : "a multiple of ", text_string(&factors),
                data_ranks, unit);
}

void config_settle_batch(Context *context, const Config *config, int data_ranks, TrainSettings *training) {
    if (!training->batch && !training->micro_batches)
        require_consistent_batch(context, config, data_ranks);
    int64_t at_once = config->micro_batch * data_ranks;
    if (!training->batch)
        training->batch = config->batch;
    if (!training->micro_batches)
        training->micro_batches =
            training->batch && at_once ? howmany(training->batch, at_once) : MAX(config->micro_batches, 1);
    if (!training->batch)
        training->batch = at_once * training->micro_batches;
    if (training->batch > MAX_BATCH || training->micro_batches > MAX_MICRO_BATCHES)
        throw_error(context,
                    "%s: train_micro_batch_size_per_gpu is %" PRId64 ", which gives a batch of %" PRId64
                    " in %" PRId64 " micro-batches; the limits are %d and %d",
                    config->path, config->micro_batch, training->batch, training->micro_batches, MAX_BATCH,
                    MAX_MICRO_BATCHES);
}
