/* Writes a layer as each kind of checkpoint would. The reference reads them by code of its own. */
#include "harness/layer.h"

#include "base/integers.h"
#include "base/numbers.h"

/* Where a code or a zero goes, in bits from the start of its tensor. `row` is a code's k or a zero's group. */
typedef int64_t (*place_fn)(const qk_problem *problem, int64_t channel, int64_t row);

static int64_t packed_along_k(const qk_problem *problem, int64_t channel, int64_t row) {
    return (row / 8 * problem->n + channel) * 32 + row % 8 * 4;
}

static int64_t packed_along_n(const qk_problem *problem, int64_t channel, int64_t row) {
    return (row * qk_round_up(problem->n, 8) + channel) * 4;
}

/* Of each eight channels, the even ones come first. */
static int64_t interleaved_along_n(const qk_problem *problem, int64_t channel, int64_t row) {
    return packed_along_n(problem, channel / 8 * 8 + channel % 2 * 4 + channel % 8 / 2, row);
}

typedef struct layout_writer {
    place_fn code, zero;
    unsigned taken_from_each_zero;
    uint32_t taken_from_each_word; /* of zeros */
} layout_writer;

/* All of these keep their scales as [G,N]. */
static const layout_writer writers[] = {
    [QK_LAYOUT_GPTQ] = {packed_along_k, packed_along_n, 1, 0},
    [QK_LAYOUT_GPTQ_V2] = {packed_along_k, packed_along_n, 0, 0},
    [QK_LAYOUT_GPTQ_BORROW] = {packed_along_k, packed_along_n, 0, 0x11111111},
    [QK_LAYOUT_AWQ] = {interleaved_along_n, interleaved_along_n, 0, 0},
};

static void put_nibble(uint8_t *bytes, int64_t bit, unsigned value) {
    bytes[bit / 8] |= (uint8_t)((value & 15) << bit % 8);
}

static void write_channel(const layout_writer *write, const qk_layer *plain, int64_t channel, qk_layer *layer) {
    const qk_problem *problem = &plain->problem;
    const int64_t groups = qk_group_count(problem);
    const size_t scale_bytes = qk_type_bytes(problem->scale_type);
    for (int64_t k = 0; k < problem->k; k++)
        put_nibble(layer->codes, write->code(problem, channel, k), plain->codes[channel * problem->k + k]);
    for (int64_t group = 0; group < groups; group++) {
        const size_t from = (size_t)(channel * groups + group), to = (size_t)(group * problem->n + channel);
        memcpy(layer->scales + to * scale_bytes, plain->scales + from * scale_bytes, scale_bytes);
        if (!layer->zeros) continue;
        put_nibble(layer->zeros, write->zero(problem, channel, group),
                   plain->zeros[from] - write->taken_from_each_zero);
    }
}

static void take_from_words(uint8_t *bytes, size_t count, uint32_t amount) {
    for (size_t at = 0; at < count; at += sizeof amount) {
        uint32_t word = 0;
        memcpy(&word, bytes + at, sizeof word);
        word -= amount;
        memcpy(bytes + at, &word, sizeof word);
    }
}

qk_status qk_layer_convert(const qk_layer *plain, qk_layout layout, qk_layer *layer) {
    *layer = (qk_layer){0};
    if (plain->layout != QK_LAYOUT_PLAIN || (size_t)layout >= QK_COUNT_OF(writers) || !writers[layout].code)
        return QK_FAIL(QK_ERR_ENUM, "cannot convert layout %d to layout %d", (int)plain->layout, (int)layout);
    qk_source_sizes sizes;
    QK_TRY(qk_source_sizes_of(&plain->problem, layout, &sizes));
    QK_TRY(qk_layer_blank(&plain->problem, layout, layer));
    layer->values = plain->values;
    for (int64_t channel = 0; channel < plain->problem.n; channel++)
        write_channel(&writers[layout], plain, channel, layer);
    if (layer->zeros) take_from_words(layer->zeros, sizes.zeros, writers[layout].taken_from_each_word);
    return QK_OK;
}
