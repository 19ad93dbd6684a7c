#include "reference/layouts.h"

#include "base/integers.h"

static uint32_t word_at(const void *words, int64_t index) {
    uint32_t word = 0;
    memcpy(&word, (const char *)words + (size_t)index * sizeof word, sizeof word);
    return word;
}

static int nibble(uint32_t word, int64_t position) { return (int)(word >> (4 * position) & 15); }

/* The word that holds a channel, in a matrix whose rows are packed along N. */
static uint32_t word_along_n(const qk_problem *problem, const void *words, int64_t channel, int64_t row) {
    return word_at(words, row * qk_ceil_div(problem->n, 8) + channel / 8);
}

static int64_t channel_major(const qk_problem *problem, int64_t channel, int64_t group) {
    return channel * qk_group_count(problem) + group;
}

static int64_t group_major(const qk_problem *problem, int64_t channel, int64_t group) {
    return group * problem->n + channel;
}

static int plain_code(const qk_problem *problem, const void *codes, int64_t channel, int64_t k) {
    return ((const uint8_t *)codes)[channel * problem->k + k] & 15;
}

static int plain_zero(const qk_problem *problem, const void *zeros, int64_t channel, int64_t group) {
    return ((const uint8_t *)zeros)[channel_major(problem, channel, group)] & 15;
}

static int gptq_code(const qk_problem *problem, const void *codes, int64_t channel, int64_t k) {
    return nibble(word_at(codes, k / 8 * problem->n + channel), k % 8);
}

static int gptq_v2_zero(const qk_problem *problem, const void *zeros, int64_t channel, int64_t group) {
    return nibble(word_along_n(problem, zeros, channel, group), channel % 8);
}

static int gptq_v1_zero(const qk_problem *problem, const void *zeros, int64_t channel, int64_t group) {
    return (gptq_v2_zero(problem, zeros, channel, group) + 1) % 16;
}

static int gptq_borrow_zero(const qk_problem *problem, const void *zeros, int64_t channel, int64_t group) {
    return nibble(word_along_n(problem, zeros, channel, group) + 0x11111111U, channel % 8);
}

/* Codes and zeros alike: a row is one k of the first, and one group of the second. */
static int awq_field(const qk_problem *problem, const void *words, int64_t channel, int64_t row) {
    static const int position[8] = {0, 4, 1, 5, 2, 6, 3, 7};
    return nibble(word_along_n(problem, words, channel, row), position[channel % 8]);
}

static const qk_layout_reader readers[] = {
    [QK_LAYOUT_PLAIN] = {plain_code, plain_zero, channel_major},
    [QK_LAYOUT_GPTQ] = {gptq_code, gptq_v1_zero, group_major},
    [QK_LAYOUT_GPTQ_V2] = {gptq_code, gptq_v2_zero, group_major},
    [QK_LAYOUT_GPTQ_BORROW] = {gptq_code, gptq_borrow_zero, group_major},
    [QK_LAYOUT_AWQ] = {awq_field, awq_field, group_major},
};

qk_status qk_layout_reader_for(qk_layout layout, const qk_layout_reader **reader) {
    if ((size_t)layout >= QK_COUNT_OF(readers)) return QK_FAIL(QK_ERR_ENUM, "unknown layout %d", (int)layout);
    *reader = &readers[layout];
    return QK_OK;
}
