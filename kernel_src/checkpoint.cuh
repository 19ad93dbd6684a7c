// Reads single codes, scales and zeros from the layouts that checkpoints use. Outside the layer all are 0.
#pragma once
#include "arguments.h"
#include "ptx/memory.cuh"

// The values of qk_layout.
enum class Layout : int { plain = 0, gptq = 1, gptq_v2 = 2, gptq_borrow = 3, awq = 4 };

struct Checkpoint {
    const qk_pack_arguments &source;

    DEVICE Layout layout() const { return (Layout)source.layout; }

    // The word that holds a channel, in a tensor packed along N.
    DEVICE u32 word_along_n(const char *tensor, int row, int channel) const {
        return global_load<u32>(tensor + ((i64)row * ((source.n + 7) / 8) + channel / 8) * 4);
    }

    // AWQ puts a word's even channels first.
    static DEVICE u32 awq_nibble(u32 word, int channel) {
        return word >> (channel % 2 * 16 + channel % 8 / 2 * 4) & 15;
    }

    DEVICE u32 code(int channel, int k) const {
        if (channel >= source.n || k >= source.k) return 0;
        if (layout() == Layout::plain) return global_load<u8>(source.codes + (i64)channel * source.k + k) & 15U;
        if (layout() == Layout::awq) return awq_nibble(word_along_n(source.codes, k, channel), channel);
        return global_load<u32>(source.codes + ((i64)(k / 8) * source.n + channel) * 4) >> k % 8 * 4 & 15;
    }

    DEVICE u32 scale_bits(int channel, int group) const {
        if (channel >= source.n || group >= source.groups) return 0;
        const i64 index =
            layout() == Layout::plain ? (i64)channel * source.groups + group : (i64)group * source.n + channel;
        return global_load<u16>(source.scales + index * 2);
    }

    DEVICE u32 zero(int channel, int group) const {
        if (channel >= source.n || group >= source.groups) return 0;
        if (layout() == Layout::plain)
            return global_load<u8>(source.zeros + (i64)channel * source.groups + group) & 15U;
        u32 word = word_along_n(source.zeros, group, channel);
        if (layout() == Layout::awq) return awq_nibble(word, channel);
        if (layout() == Layout::gptq_borrow) word += 0x11111111;
        return ((word >> channel % 8 * 4) + (layout() == Layout::gptq ? 1 : 0)) & 15;
    }
};
