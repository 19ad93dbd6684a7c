// The self-tests' one kernel. It follows the files of kernel_src/ptx and programs.h.

struct alignas(64) Arguments : arguments {};

struct Program {
    const Arguments &a;
    const int thread = thread_index(), lane = thread % WARP, warp = thread / WARP;
    const SharedAddress data = shared_base(), full = data + SHARED_BYTES - 16, empty = full + 8;
    const char *const in = (const char *)a.in;
    char *const out = (char *)a.out;

    DEVICE bool makes(mistake which) const { return a.mistake == which; }
    // `amount` if it makes that mistake, else 0.
    DEVICE int slip(mistake which, int amount) const { return makes(which) ? amount : 0; }
    DEVICE u32 other_warps_word() const { return shared_load<u32>(data + (thread ^ WARP) * 4); }
    DEVICE void put(u32 word) const { global_store(out + thread * 4 - slip(STORE_BEFORE_START, 4), word); }

    DEVICE u32 zero_unless_undefined() const {
        const int zeros[2] = {};
        return zeros[slip(REGISTER_PAST_END, 2)] / (1 - slip(ZERO_DIVISOR, 1)) +
               (u32(zeros[0]) << slip(WIDE_SHIFT, 32)) + slip(INDEX_OVERFLOW, 1 << 20) * 4099;
    }

    DEVICE void exchange() const {
        const int offset = thread * 4 + slip(MISALIGNED_LOAD, thread == 0) + slip(LOAD_PAST_END, thread / 63 << 20);
        const u32 word = global_load<u32>(makes(NULL_LOAD) ? nullptr : in + offset) + zero_unless_undefined();
        if (!makes(READ_FRESH_SHARED))
            shared_store(data + thread * 4 + slip(SHARED_PAST_END, SHARED_BYTES) + slip(SHARED_MISALIGNED, 2), word);
        if (makes(DIVERGED_WARP) && lane == 3) warp_sync();
        else if (warp_uniform(thread) != warp * WARP) return;
        if (makes(SYNC_IN_ONE_LANE) && thread == 0) warp_sync();
        if (!makes(NO_SYNC_BEFORE_READ)) block_sync();
        put(other_warps_word());
        if (!makes(NO_SYNC_BEFORE_REUSE)) block_sync();
        shared_store(data + thread * 4, 0U);
    }

    DEVICE void copy_asynchronously() const {
        const int chunk = warp * 8 + lane;
        if (lane < 8) async_copy(data + chunk * 16, in + chunk * 16);
        async_commit();
        if (makes(END_DURING_COPY)) return;
        async_copy_or_zeros(data + 1024 + thread * 16, warp ? nullptr : in, warp != 0);
        async_commit();
        if (makes(WAIT_FOR_TOO_FEW)) async_wait<2>();
        else async_wait<1>();
        if (!makes(NO_SYNC_AFTER_WAIT)) block_sync();
        const u32 word = other_warps_word();
        async_wait<0>();
        const auto part = shared_load<u32>(data + 1024 + thread * 16 + 12);
        put(word + part - (warp ? 0 : global_load<u32>(in + 12)));
    }

    DEVICE void multiply_and_round() const {
        if (a.bf16) arithmetic<Type::bf16>();
        else arithmetic<Type::f16>();
    }

    template <Type TYPE> DEVICE void arithmetic() const {
        const int index = int(block_index()) * WORDS + thread;
        const char *words = in + index * 12;
        const u32 x = global_load<u32>(words), y = global_load<u32>(words + 4), z = global_load<u32>(words + 8);
        const float floats[] = {global_load<float>(words), to_float<TYPE>(u16(y))};
        global_store(out + index * 16,
                     Vector<u32, 4>{{pair_fma<TYPE>(x, y, z), pair_add<TYPE>(x, y), pair_multiply<TYPE>(x, y),
                                     pair_from_floats<TYPE>(floats[0], floats[1])}});
    }

    DEVICE int fragment_row(int i) const { return warp * 16 + lane / 4 + i * 8; }

    DEVICE void load_a(u32 (&fragment)[4], int step) const {
        for (int i = 0; i < 4; i++)
            fragment[i] =
                global_load<u32>(in + (fragment_row(i % 2) * DEPTH + step * 16 + i / 2 * 8 + lane % 4 * 2) * 2);
    }

    DEVICE void put_sum(int group, int i, float sum) const {
        global_store(out + (fragment_row(i / 2) * COLUMNS + group * 8 + lane % 4 * 2 + i % 2) * 4, sum);
    }

    DEVICE void multiply_with_mma() const {
        shared_store(data + thread * 16, global_load<Vector<u32, 4>>(in + ROWS * DEPTH * 2 + thread * 16));
        block_sync();
        if (makes(LANE_ENDS_EARLY) && lane == 7) return;
        float sums[2][4] = {};
        u32 pairs[2][2] = {};
        for (int step = 0; step < DEPTH / 16; step++) {
            u32 fragment[4], b[4];
            load_a(fragment, step);
            const int column = lane / 16 * 8 + lane % 8, k = step * 16 + lane / 8 % 2 * 8;
            load_matrices(b, data + (column * DEPTH + k) * 2 + slip(MISALIGNED_ROW, 8));
            for (int group = 0; group < 2; group++) {
                if (a.program == MMA_F16_SUMS) mma_f16_sums(pairs[group], fragment, b[2 * group], b[2 * group + 1]);
                else if (a.bf16) mma<Type::bf16>(sums[group], fragment, b[2 * group], b[2 * group + 1]);
                else mma<Type::f16>(sums[group], fragment, b[2 * group], b[2 * group + 1]);
            }
        }
        for (int i = 0; i < 8; i++)
            put_sum(i / 4, i % 4, sums[i / 4][i % 4] + to_float<Type::f16>(u16(pairs[i / 4][i % 4 / 2] >> i % 2 * 16)));
    }

    template <Type TYPE, class Sum> DEVICE void multiply_bytes_with_mma() const {
        Sum sums[2][4] = {};
        for (int step = 0; step < 4; step++) {
            u32 fragment[4];
            load_a(fragment, step);
            for (int group = 0; group < 2; group++) {
                const char *b = in + (ROWS + group * 8 + lane / 4) * DEPTH * 2 + step * 32 + lane % 4 * 4;
                mma<TYPE>(sums[group], fragment, global_load<u32>(b), global_load<u32>(b + 16));
            }
        }
        for (int i = 0; i < 8; i++) put_sum(i / 4, i % 4, float(sums[i / 4][i % 4]));
    }

#if __CUDA_ARCH__ == 900
    DEVICE void convert() const {
        const int index = int(block_index()) * WORDS + thread;
        const float value = global_load<float>(in + index * 4);
        const u16 codes = e4m3_from_floats(value, -value);
        if (makes(EXCHANGE_WITH_ENDED_LANE) && lane == 7) return;
        global_store(out + index * 16,
                     Vector<u32, 4>{{codes, pair_from_e4m3(codes), bits_of(warp_exchange(value, 5))}});
    }

    DEVICE void init_barriers(int consumers) const {
        if (thread == 0) {
            barrier_init(full, 1);
            barrier_init(empty, consumers);
            if (!makes(NO_PUBLISH)) barrier_publish();
        }
        if (!makes(NO_SYNC_AFTER_INIT)) block_sync();
    }

    // With a second, a skipped wait would show as a deadlock in some schedules.
    DEVICE int fillings() const { return makes(ONE_WARP_SKIPS_WAIT) || makes(TEST_WRONG_PHASE) ? 1 : 2; }

    DEVICE void produce() const {
        for (int step = 0; step < fillings(); step++) {
            barrier_wait(empty, (step + 1) % 2);
            barrier_arrive_expecting(full, 256 + slip(EXPECT_TOO_MUCH, 16) - slip(EXPECT_TOO_LITTLE, 16));
            if (makes(ARRIVE_TWICE)) barrier_arrive(full);
            bulk_copy(data + slip(COPY_OVER_BARRIER, SHARED_BYTES - 256), in + (1 - step) * 256, 256, full,
                      l2_policy(true));
        }
    }

    // A third warp fills one stage twice, and the second filling is the result.
    DEVICE void pipeline() const {
        init_barriers(2);
        if (thread == WORDS) produce();
        for (int step = 0; step < fillings() && warp < 2; step++) {
            if (makes(TEST_WRONG_PHASE) && warp == 1) barrier_has_passed(full, 1);
            else if ((!makes(ONE_WARP_SKIPS_WAIT) || warp == 0) && !barrier_has_passed(full, step))
                barrier_wait(full, step);
            if (makes(RELEASE_BEFORE_READ) && lane == 0) barrier_arrive(empty);
            warp_sync();
            put(other_warps_word());
            warp_sync();
            if (!makes(RELEASE_BEFORE_READ) && lane == 0) barrier_arrive(empty);
        }
    }

    // Each of two blocks sends its half to the other. The second warp ends without waiting.
    DEVICE void swap_in_cluster() const {
        const int rank = int(block_index()), peer = (rank ^ 1) + slip(NO_SUCH_RANK, rank * 2);
        if (makes(PEER_ENDS_EARLY) && rank == 1) return;
        init_barriers(1);
        if (thread == 0) barrier_arrive_expecting(full, 128);
        if (!makes(NO_CLUSTER_ARRIVE)) cluster_arrive();
        if (warp > 0) return;
        if (!makes(NO_CLUSTER_WAIT)) cluster_wait();
        if (lane < 8)
            remote_store(in_block(data + lane * 16, peer), global_load<Vector<u32, 4>>(in + rank * 128 + lane * 16),
                         in_block(full, peer));
        barrier_wait(full, 0);
        global_store(out + rank * 128 + lane * 4, shared_load<u32>(data + lane * 4));
    }

    // The earlier kernel read the first words of `out` and wrote those of `in`.
    DEVICE void overlap() const {
        if (makes(WAIT_FIRST)) wait_for_earlier_kernels();
        let_next_kernel_start();
        global_load<u32>(in + WORDS * 4);
        global_load<u32>(out);
        if (makes(READ_BEFORE_WAIT)) global_load<u8>(in + WORDS * 4 - 1);
        if (makes(WRITE_BEFORE_WAIT)) put(0);
        if (makes(END_WITHOUT_WAIT)) return;
        if (!makes(ONE_THREAD_WAITS) || thread == 0) wait_for_earlier_kernels();
        exchange();
    }

    DEVICE void fetch_b() const {
        if (makes(NO_PROXY_FENCE)) {
            shared_store(data, 0U);
            return barrier_arrive(full);
        }
        barrier_arrive_expecting(full, COLUMNS * DEPTH * 2);
        if (makes(PLANES_OF_A_FLAT_MAP)) tensor_copy_planes(data, a.map, 0, 0, full);
        else tensor_copy(data + slip(MISALIGNED_BOX, 64), a.map, 0, 0, full);
    }

    template <Type TYPE, class Sum>
    DEVICE void issue_wgmmas(Sum (&sums)[COLUMNS / 2], const u32 (&fragments)[4][4]) const {
        const u64 swizzle = makes(WRONG_SWIZZLE) ? 2 : 1;
        const u64 descriptor = swizzle << 62 | u64{1024 >> 4} << 32 | (data & 0x3ffff) >> 4;
        wgmma<TYPE, false>(sums, fragments[0], descriptor);
        for (int step = 1; step < 4; step++) wgmma<TYPE, true>(sums, fragments[step], descriptor + 2 * step);
    }

    template <Type TYPE, class Sum> DEVICE void multiply_bytes_with_wgmma() const {
        init_barriers(4);
        if (thread == 0) fetch_b();
        u32 fragments[4][4];
        Sum sums[COLUMNS / 2];
        for (int step = 0; step < 4; step++) load_a(fragments[step], step);
        for (int i = 0; i < 16; i++) pin(fragments[i / 4][i % 4]);
        barrier_wait(full, 0);
        wgmma_fence();
        issue_wgmmas<TYPE>(sums, fragments);
        wgmma_commit();
        wgmma_wait<0>();
        for (Sum &sum : sums) pin(sum);
        for (int i = 0; i < COLUMNS / 2; i++) put_sum(i / 4, i % 4, float(sums[i]));
    }

    // The first warpgroup multiplies, with registers from the second.
    DEVICE void multiply_with_wgmma() const {
        init_barriers(4);
        if (warp >= 4) {
            if (!makes(TAKE_MISSING_REGISTERS)) registers_shrink<40>();
            if (thread != 128) return;
            tensor_map_prefetch(a.map);
            fetch_b();
            barrier_wait(empty, 0);
            if (makes(REFILL_IN_FLIGHT)) fetch_b();
            return;
        }
        registers_grow<216>();
        u32 fragments[4][4];
        float sums[COLUMNS / 2] = {};
        for (int step = 0; step < 4; step++) load_a(fragments[step], step);
        for (int i = 0; i < 16; i++) pin(fragments[i / 4][i % 4]);
        if (!makes(NO_WAIT_FOR_TENSOR)) barrier_wait(full, 0);
        if (!makes(NO_FENCE)) wgmma_fence();
        if (makes(WRITE_A_AFTER_FENCE)) fragments[2][1]++;
        if (makes(WRITE_SUMS_AFTER_FENCE)) wgmma<Type::f16, true>((sums[3] = 1, sums), fragments[0], data >> 4);
        if (a.bf16) issue_wgmmas<Type::bf16>(sums, fragments);
        else issue_wgmmas<Type::f16>(sums, fragments);
        if (!makes(NO_COMMIT)) wgmma_commit();
        if (makes(WRITE_A_IN_FLIGHT)) fragments[3][3]++;
        if (makes(SCALE_SUMS_IN_FLIGHT)) sums[5] *= 2;
        if (makes(REFILL_IN_FLIGHT) && lane == 0) barrier_arrive(empty);
        wgmma_wait<0>();
        if (!makes(REFILL_IN_FLIGHT) && lane == 0) barrier_arrive(empty);
        for (float &sum : sums) pin(sum);
        for (int i = 0; i < COLUMNS / 2; i++) put_sum(i / 4, i % 4, sums[i]);
    }
#endif
};

KERNEL(Arguments, 256, 2) {
    const Program program{arguments};
    switch (arguments.program) {
    case EXCHANGE: return program.exchange();
    case ASYNC_COPY: return program.copy_asynchronously();
    case MMA:
    case MMA_F16_SUMS: return program.multiply_with_mma();
    case ARITHMETIC: return program.multiply_and_round();
#if __CUDA_ARCH__ == 900
    case BYTE_MMA:
        return arguments.e4m3 ? program.multiply_bytes_with_mma<Type::e4m3, float>()
                              : program.multiply_bytes_with_mma<Type::int8, int>();
    case BYTE_WGMMA:
        return arguments.e4m3 ? program.multiply_bytes_with_wgmma<Type::e4m3, float>()
                              : program.multiply_bytes_with_wgmma<Type::int8, int>();
    case CONVERT: return program.convert();
    case PIPELINE: return program.pipeline();
    case CLUSTER: return program.swap_in_cluster();
    case OVERLAP: return program.overlap();
    case WGMMA: return program.multiply_with_wgmma();
#endif
    }
}
