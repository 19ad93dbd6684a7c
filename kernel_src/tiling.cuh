// Which outputs a block makes, on either main loop.
//
// The product is taken transposed. Weights are the matrix instruction's register operand and tokens its free
// dimension, so one layout and one loop serve from one token to thousands.
#pragma once
#include "expert_rows.cuh"
#include "layout.cuh"
#include "ptx/overlap.cuh"

constexpr int TOKENS = QK_TOKENS, STRIPS = QK_STRIPS, N_WARPS = QK_N_WARPS;
constexpr int STEP_TILES = QK_STEP_TILES; // of K, which is then whole steps
constexpr bool EXPERTS = QK_EXPERTS;
// The most rows of a tile that is multiplied at less than its full height.
constexpr int SHORT_ROWS = QK_LOWEST_HEIGHT == TOKENS ? 0 : TOKENS > 128 ? 128 : 64;
constexpr int BLOCK_STRIPS = STRIPS * N_WARPS;
constexpr int X_ROW_BYTES = QK_TILE_K * X_BYTES, X_TILE_BYTES = TOKENS * X_ROW_BYTES;

DEVICE u32 quotient(u32 n, qk_divisor by) { return (u32)((u64)n * by.multiplier >> by.shift); }

// Where so many tiles are cut into parts, between steps.
DEVICE int tiles_before(int part, qk_divisor parts, int tiles) {
    return (int)quotient(part * ((u32)tiles / STEP_TILES), parts) * STEP_TILES;
}

// Persistent blocks may split K in just their last place, which halves the time of a half-empty last wave. One that is
// emptier still is also split by channels, and only the first warpgroup works on it.
constexpr bool SPLITS_LAST_WAVE = QK_PERSISTENT && !EXPERTS;

// Teams that stand abreast each have a place of their own, and only a block's last shares K with other blocks.
constexpr bool ABREAST = QK_ABREAST;
constexpr bool HAS_WHOLE_PLACES = SPLITS_LAST_WAVE || ABREAST;

DEVICE int last_wave_halves(const qk_grid_order &order) { return SPLITS_LAST_WAVE ? (int)order.halves : 0; }

struct BlockPlace {
    bool whole; // is among the whole_places of such blocks, and so has all of K whatever the split
    int rank;   // among the blocks that share K
    int m_tile, expert = 0;
    int token, strip; // the first of each
    int k_tile, k_tiles;

    DEVICE BlockPlace(const qk_matmul_arguments &arguments, u32 block) {
        const qk_grid_order &order = arguments.order;
        const u32 before = HAS_WHOLE_PLACES ? order.whole_places : 0, halves = last_wave_halves(order);
        const u32 cluster = quotient(block - before, order.split); // unused for a whole place
        whole = HAS_WHOLE_PLACES && block < order.whole_places;
        const u32 index = whole ? block : before + (cluster >> halves);
        rank = whole ? 0 : (int)(block - before - cluster * order.split.value);
        // Teams abreast are meant for one tile of M, and start sooner without bands.
        if (ABREAST || (EXPERTS && index >= order.last_band * order.band_places.value)) set_tile(order, index);
        else set_tile_in_band(order, index);
        if (!whole && cluster & halves) strip += BLOCK_STRIPS / 2;
        token = EXPERTS ? 0 : m_tile * order.tile_tokens;
        const int all = arguments.weights.k_tiles;
        k_tile = tiles_before(rank, order.split, all);
        // Through a shuffle, or the compiler would work it out again in every step.
        k_tiles = warp_uniform(whole ? all : tiles_before(rank + 1, order.split, all)) - k_tile;
    }

    DEVICE void set_tile(const qk_grid_order &order, u32 index) {
        m_tile = (int)quotient(index, order.columns);
        strip = (int)(index - m_tile * order.columns.value) * BLOCK_STRIPS;
    }

    DEVICE void set_tile_in_band(const qk_grid_order &order, u32 index) {
        const u32 band = quotient(index, order.band_places);
        const qk_divisor tiles = !EXPERTS && band == order.last_band ? order.last_band_tiles : order.band_tiles;
        const u32 within = index - band * order.band_places.value, column = quotient(within, tiles);
        // Experts' tiles differ in height, so a persistent block must not always have the same one of a band.
        const u32 turned = EXPERTS ? within + column : within;
        m_tile = (int)(band * order.band_tiles.value + turned - quotient(turned, tiles) * tiles.value);
        strip = (int)column * BLOCK_STRIPS;
    }

    DEVICE int steps() const { return (int)((u32)k_tiles / STEP_TILES); }

    // A team's run of its K.
    DEVICE BlockPlace part(int team, qk_divisor teams) const {
        BlockPlace own = *this;
        const int before = tiles_before(team, teams, k_tiles);
        own.k_tile += before;
        own.k_tiles = warp_uniform(tiles_before(team + 1, teams, k_tiles) - before);
        return own;
    }

    // The first of a lane's two tokens among the block's first eight.
    DEVICE int lane_token(int lane) const { return token + lane % 4 * 2; }
};

// Weights do not depend on earlier kernels, so a block that may have to wait for those loads weights first. In any
// other block that would only put the first tile of x behind them all.
DEVICE bool starts_early(const qk_matmul_arguments &arguments) {
    return (!EXPERTS || arguments.expert_rows.settled) && block_index() < (u32)arguments.pace.early_blocks;
}

DEVICE void move_to_expert(qk_matmul_arguments &arguments, int expert) {
    qk_packed_weights &weights = arguments.weights;
    const i64 skip = expert * arguments.expert_bytes;
    weights.tiles += skip;
    weights.rows += skip;
    weights.table += skip;
    weights.second_level += skip;
    if (weights.factors) weights.factors += skip;
    if (arguments.output.bias) arguments.output.bias += expert * arguments.expert_bias_bytes;
}

// The rows of a place's tile, if any. The first of a block's places may have to wait for them.
DEVICE ExpertSpan find_rows(const qk_matmul_arguments &arguments, const BlockPlace &place, bool is_first) {
    if (is_first && starts_early(arguments)) drop_cached_lines();
    else if (is_first) wait_for_earlier_kernels();
    return find_expert_tile<TOKENS, SHORT_ROWS, QK_LANE_EXPERTS>(arguments.expert_rows, arguments.m, place.m_tile,
                                                                 thread_index() & (WARP - 1));
}

// Calls work(arguments, place). Those arguments have the rows' expert's weights, and no row within TOKENS of the first
// that is another place's.
template <class Work> DEVICE void with_rows(qk_matmul_arguments own, BlockPlace place, ExpertSpan rows, Work work) {
    move_to_expert(own, rows.expert);
    place.expert = rows.expert;
    place.token = rows.first;
    own.output.m = smaller(rows.first + TOKENS, rows.end);
    work(own, place);
}

// Likewise, if the block of this number has any work.
template <class Work> DEVICE void with_block_place(const qk_matmul_arguments &arguments, u32 block, Work work) {
    const BlockPlace place(arguments, block);
    if constexpr (EXPERTS) {
        const ExpertSpan rows = find_rows(arguments, place, block == block_index());
        if (rows.first == rows.end) wait_for_earlier_kernels();
        else with_rows(arguments, place, rows, work);
    } else {
        qk_matmul_arguments own = arguments;
        if constexpr (QK_EVEN_TILES) own.output.m = smaller(place.token + arguments.order.tile_tokens, arguments.m);
        work(own, place);
    }
}

// A block that hangs over the end of N multiplies the last tile again, and stores nothing of it.
DEVICE int existing_strip(const qk_packed_weights &weights, int strip) {
    return smaller(strip / QK_TILE_STRIPS, weights.n_tiles - 1) * QK_TILE_STRIPS + strip % QK_TILE_STRIPS;
}
