// A block's tile of a matrix product. The tiles of small products are few, so threads also share out the sum's terms.

template <class T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Vector {
    T at[N];
};

// One side of a product. Its element (line, k) is the k-th term of a row of the left side, or a column of the right.
// Columns in memory are aligned and padded, so a vector that starts inside one can be read whole.
template <class T, int LINE_STRIDE, int TERM_STRIDE> struct Factor {
    static constexpr bool TERMS_ADJOIN = TERM_STRIDE == 1;
    const T* values;
    int64 origin;

    // Lines past the end repeat others. What comes of them is never stored.
    template <int TERMS, int LINES> DEVICE void load(T (&to)[TERMS][LINES], int first, int lines, int k) const {
        if constexpr (LINE_STRIDE == 1) {
            const T* from = values + ((first < lines ? first : lines - 1 & -LINES) + (int64)k * TERM_STRIDE - origin);
#pragma unroll
            for (int term = 0; term < TERMS; ++term) {
                const auto vector = *(const Vector<T, LINES>*)(from + term * TERM_STRIDE);
#pragma unroll
                for (int line = 0; line < LINES; ++line) to[term][line] = vector.at[line];
            }
        } else {
#pragma unroll
            for (int line = 0; line < LINES; ++line) {
                const T* from = values + ((int64)minimum(first + line, lines - 1) * LINE_STRIDE + k - origin);
                const auto vector = *(const Vector<T, TERMS>*)from;
#pragma unroll
                for (int term = 0; term < TERMS; ++term) to[term][line] = vector.at[term];
            }
        }
    }
};

// A tile of ROWS × COLUMNS, of which a thread holds HEIGHT × WIDTH in registers, for one of SLICES of the terms.
// UNROLL says how many groups of four terms a thread has on their way from memory.
template <class T, int ROWS, int COLUMNS, int HEIGHT, int WIDTH, int SLICES, int UNROLL> struct Product {
    static constexpr int DOWN = ROWS / HEIGHT, ACROSS = COLUMNS / WIDTH;
    static constexpr int SLICE_STRIDE = ROWS * COLUMNS + 4;  // the 4 spreads slices over the memory's banks

    template <int TERMS, class Left, class Right>
    static DEVICE void add(T (&sums)[WIDTH][HEIGHT], Tile at, Left left, Right right, int k) {
        T a[TERMS][HEIGHT], b[TERMS][WIDTH];
        left.load(a, at.top, at.rows, k);
        right.load(b, at.left, at.columns, k);
#pragma unroll
        for (int term = 0; term < TERMS; ++term)
#pragma unroll
            for (int j = 0; j < WIDTH; ++j)
#pragma unroll
                for (int i = 0; i < HEIGHT; ++i) sums[j][i] = fma(a[term][i], b[term][j], sums[j][i]);
    }

    // Leaves each slice's sums in shared memory.
    template <class Left, class Right> static DEVICE void multiply(Tile tile, int terms, Left left, Right right) {
        // Neighbouring threads read neighbouring elements of the left side.
        const int thread = threadIdx.x, across = thread / (DOWN * SLICES);
        const int down = Left::TERMS_ADJOIN ? thread / SLICES % DOWN : thread % DOWN;
        const int slice = Left::TERMS_ADJOIN ? thread % SLICES : thread / DOWN % SLICES;
        const Tile own{tile.top + down * HEIGHT, tile.left + across * WIDTH, tile.rows, tile.columns};
        T sums[WIDTH][HEIGHT] = {};
        if (across < ACROSS) {
            const int rounds = terms / (4 * SLICES), fours = terms & -4;
#pragma unroll UNROLL
            for (int round = 0; round < rounds; ++round) add<4>(sums, own, left, right, 4 * (round * SLICES + slice));
            if (const int k = 4 * (rounds * SLICES + slice); k < fours) add<4>(sums, own, left, right, k);
#pragma unroll 1
            for (int k = fours + slice; k < terms; k += SLICES) add<1>(sums, own, left, right, k);
        }
        __syncthreads();
        if (across < ACROSS) {
            T* to = (T*)shared + slice * SLICE_STRIDE + across * WIDTH * ROWS + down * HEIGHT;
#pragma unroll
            for (int j = 0; j < WIDTH; ++j) {
                Vector<T, HEIGHT> vector;
#pragma unroll
                for (int i = 0; i < HEIGHT; ++i) vector.at[i] = sums[j][i];
                *(Vector<T, HEIGHT>*)(to + j * ROWS) = vector;
            }
        }
        __syncthreads();
    }

    // Covers ALL_ROWS × ALL_COLUMNS with tiles. `finish(i, j, sum)` is as `compute` is for `each`.
    template <int ALL_ROWS, int ALL_COLUMNS, class Left, class Right, class Finish>
    static DEVICE void run(Tile all, int terms, Left left, Right right, Finish finish) {
#pragma unroll 1
        for (int j0 = 0; j0 < ALL_COLUMNS && all.left + j0 < all.columns; j0 += COLUMNS)
#pragma unroll 1
            for (int i0 = 0; i0 < ALL_ROWS; i0 += ROWS) {
                const Tile tile{all.top + i0, all.left + j0, all.rows, all.columns};
                multiply(tile, terms, left, right);
                each<ROWS, COLUMNS>(tile, [&](int i, int j) {
                    const T* slices = (T*)shared + (i - tile.top) + (j - tile.left) * ROWS;
                    T sum = slices[0];
#pragma unroll
                    for (int slice = 1; slice < SLICES; ++slice) sum += slices[slice * SLICE_STRIDE];
                    return finish(i, j, sum);
                });
            }
    }
};
