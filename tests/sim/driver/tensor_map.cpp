// cuTensorMapEncodeTiled, with the rules that cuda.h gives for it.
#include "driver/state.h"

using namespace sim;

namespace {

// By CUtensorMapDataType. The packed types that follow these are not simulated.
constexpr std::array<u32, 13> ELEMENT_BYTES = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};

CUresult require(bool holds, const char *what, u64 value, const char *rule) {
    if (holds) return CUDA_SUCCESS;
    return refuse(CUDA_ERROR_INVALID_VALUE, "cuTensorMapEncodeTiled: %s is %llu, but must be %s", what, value, rule);
}

CUresult check_modes(CUtensorMapDataType type, u32 rank, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                     CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    SIM_TRY(require(u32(type) < ELEMENT_BYTES.size(), "the data type", type, "one of whole bytes"));
    SIM_TRY(require(u32(interleave) <= CU_TENSOR_MAP_INTERLEAVE_32B, "the interleave", interleave, "0 to 2"));
    SIM_TRY(require(rank >= (interleave ? 3 : 1) && rank <= 5, "the rank", rank, "1 (3 if interleaved) to 5"));
    SIM_TRY(require(u32(swizzle) <= CU_TENSOR_MAP_SWIZZLE_128B, "the swizzle", swizzle, "0 to 3"));
    SIM_TRY(require(interleave != CU_TENSOR_MAP_INTERLEAVE_32B || swizzle == CU_TENSOR_MAP_SWIZZLE_32B, "the swizzle",
                    swizzle, "that of 32 bytes with this interleave"));
    SIM_TRY(require(u32(promotion) <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B, "the L2 promotion", promotion, "0 to 3"));
    return require(u32(fill) <= (type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16 ? 1 : 0), "the fill", fill,
                   "0, or 1 for floats");
}

CUresult check_dimension(u64 size, u32 box, u32 step) {
    SIM_TRY(require(size >= 1 && size <= u64{1} << 32, "a dimension", size, "1 to 2^32"));
    SIM_TRY(require(box >= 1 && box <= 256, "a side of the box", box, "1 to 256"));
    return require(step >= 1 && step <= 8, "an element stride", step, "1 to 8");
}

CUresult check_rows(const TensorMap &map) {
    const u32 bytes = map.box[0] * map.element_bytes;
    SIM_TRY(require(bytes % 16 == 0, "the box's inner side in bytes", bytes, "a multiple of 16"));
    return require(!map.swizzle_bytes || bytes <= map.swizzle_bytes, "the box's inner side in bytes", bytes,
                   "no wider than the swizzle");
}

} // namespace

CUresult cuTensorMapEncodeTiled(CUtensorMap *encoded, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    return call(__func__, Needs::context, [&] {
        if (!current_context()->target.has_hopper_features())
            return refuse(CUDA_ERROR_NOT_SUPPORTED, "cuTensorMapEncodeTiled needs sm_90 or later");
        if (!encoded || !address || !sizes || !box || !steps || (rank > 1 && !strides)) return CUDA_ERROR_INVALID_VALUE;
        // Through a volatile, or the compiler would trust the type's alignment.
        const volatile u64 place = u64(encoded);
        SIM_TRY(require(place % 64 == 0, "the map's own address", place, "a multiple of 64"));
        SIM_TRY(check_modes(type, rank, interleave, swizzle, promotion, fill));
        const u64 unit = interleave == CU_TENSOR_MAP_INTERLEAVE_32B ? 32 : 16;
        SIM_TRY(
            require(u64(address) % unit == 0, "the address", u64(address), "a multiple of 16 (32 if interleaved so)"));
        TensorMap map{
            TensorMap::MAGIC,    u64(address), {}, {}, {}, rank, ELEMENT_BYTES[type], swizzle ? 16U << swizzle : 0,
            !interleave && !fill};
        for (u32 i = 0; i < rank; i++) {
            SIM_TRY(check_dimension(sizes[i], box[i], steps[i]));
            if (i > 0)
                SIM_TRY(require(strides[i - 1] % unit == 0 && strides[i - 1] < u64{1} << 40, "a stride", strides[i - 1],
                                "a multiple of 16 (32 if interleaved so) below 2^40"));
            map.plain &= i == 0 || steps[i] == 1;
            if (i >= 3) continue;
            if (i > 0) map.strides[i - 1] = strides[i - 1];
            map.sizes[i] = sizes[i];
            map.box[i] = box[i];
        }
        if (!interleave) SIM_TRY(check_rows(map));
        static_assert(sizeof map <= sizeof *encoded);
        *encoded = {};
        memcpy(encoded, &map, sizeof map);
        return CUDA_SUCCESS;
    });
}
