/* The loops, written once for both widths of score. native.c includes this file twice, with Score
 * a float type, Key the unsigned type of its size, and NAME giving each function its suffix.
 * plain.py says what each must do. None of them touches Python.
 */

#define KEY_BITS (8 * (int)sizeof(Key))
#define SIGN ((Key)1 << (KEY_BITS - 1))
#define KEY_OF(bits) ((bits) ^ ((0 - ((bits) >> (KEY_BITS - 1))) | SIGN)) /* Sorts as its float. */

static int NAME(split)(const uint8_t *positive, const Key *values, Size rows, Key *ones,
                       Size one_count, Key *zeros, Size zero_count)
{
    Key *ends[2] = {zeros + zero_count, ones + one_count};
    Size row = 0;
    /* While both have room for eight rows, each row is written to both and stays in one. */
    for (int are_rare = one_count < rows / 32; MIN(ends[0] - zeros, ends[1] - ones) >= 8; row += 8) {
        if (are_rare && !memcmp(positive + row, "\0\0\0\0\0\0\0", 8)) {
            memcpy(zeros, values + row, 8 * sizeof(Key));
            zeros += 8;
            continue;
        }
        for (Size at = row; at < row + 8; at++) {
            Size is_one = positive[at] != 0;
            *ones = *zeros = values[at];
            ones += is_one;
            zeros += 1 - is_one;
        }
    }
    for (; row < rows; row++) {
        /* Labels are unpredictable, so nothing here branches on one. */
        Size is_one = positive[row] != 0;
        Key *place = is_one ? ones : zeros;
        if (place == ends[is_one])
            return MISMATCH;
        *place = values[row];
        ones += is_one;
        zeros += 1 - is_one;
    }
    return DONE;
}

/* Keys, and the weights that move with them if there are any. */
typedef struct {
    Key *keys;
    double *weights;
} NAME(Rows);
#define Rows NAME(Rows)

static Rows NAME(from)(Rows rows, Size start)
{
    return (Rows){rows.keys + start, rows.weights ? rows.weights + start : NULL};
}

/* Turn the number of rows that have each digit into the place where they start. */
static void NAME(to_starts)(Size *counts, int bits)
{
    for (Size digit = 0, start = 0; digit < (Size)1 << bits; digit++) {
        Size size = counts[digit];
        counts[digit] = start;
        start += size;
    }
}

/* Deal rows out in order of one digit, moving each digit's place from its start to its end. */
static inline void NAME(deal)(Rows from, Rows to, Size count, Key least, int shift, int bits,
                              Size *restrict places, int is_far)
{
    Key mask = ((Key)1 << bits) - 1;
    for (Size row = 0; row < count; row++) {
        Key key = from.keys[row];
        Size place = places[(key - least) >> shift & mask]++;
        to.keys[place] = key;
        if (is_far)
            FETCH_AFTER(to.keys + place);
        if (from.weights)
            to.weights[place] = from.weights[row];
        if (from.weights && is_far)
            FETCH_AFTER(to.weights + place);
    }
}

/* Sort keys that span at most two digits, by the lower digit and then by the higher. */
static void NAME(two_digits)(Rows from, Rows spare, Rows to, Size count, Key least, int span,
                             Size *restrict places)
{
    int low = span / 2, high = span - low;
    Size *higher = places + ((Size)1 << low);
    memset(places, 0, (((Size)1 << low) + ((Size)1 << high)) * sizeof(Size));
    for (Size row = 0; row < count; row++) {
        Key rest = from.keys[row] - least;
        places[rest & (((Key)1 << low) - 1)]++;
        higher[rest >> low]++;
    }
    NAME(to_starts)(places, low);
    NAME(to_starts)(higher, high);
    NAME(deal)(from, spare, count, least, 0, low, places, 0);
    NAME(deal)(spare, to, count, least, low, high, higher, 0);
}

static void NAME(insertion_sort)(Rows from, Rows to, Size count)
{
    for (Size row = 0; row < count; row++) {
        Key key = from.keys[row];
        double weight = from.weights ? from.weights[row] : 0;
        Size place = row;
        for (; place && to.keys[place - 1] > key; place--) {
            to.keys[place] = to.keys[place - 1];
            if (to.weights)
                to.weights[place] = to.weights[place - 1];
        }
        to.keys[place] = key;
        if (to.weights)
            to.weights[place] = weight;
    }
}

#define TAKES_TWO_DIGITS(span, count) \
    ((count) <= ROWS_IN_CACHE && (span) <= 2 * MIN(bit_length((uint64_t)(count)), DIGIT_BITS))

/* A stable radix sort, from the top digit down until the rows fit in the cache. Digits are taken
 * from the range that the keys really span. `ends` has room for every level that follows, and
 * `cached` for as many rows as fit in the cache.
 */
static void NAME(radix_sort)(Rows rows, Rows spare, Rows cached, Size count, Size *ends)
{
    Key least = rows.keys[0], most = least;
    for (Size row = 0; row < count; row++) {
        least = rows.keys[row] < least ? rows.keys[row] : least;
        most = rows.keys[row] > most ? rows.keys[row] : most;
    }
    int span = bit_length(most - least), bits = MIN(bit_length((uint64_t)count), DIGIT_BITS);
    if (!span)
        return;
    if (TAKES_TWO_DIGITS(span, count)) {
        NAME(two_digits)(rows, cached, rows, count, least, span, ends);
        return;
    }
    bits = MIN(span, count > ROWS_IN_CACHE ? FAR_DIGIT_BITS : bits);
    int shift = span - bits;
    Size digits = (Size)1 << bits, done = 0; /* From `done`, no row is far out of place. */
    memset(ends, 0, digits * sizeof(Size));
    for (Size row = 0; row < count; row++)
        ends[(rows.keys[row] - least) >> shift]++;
    NAME(to_starts)(ends, bits);
    NAME(deal)(rows, spare, count, least, shift, bits, ends, 1);
    for (Size digit = 0, start = 0; digit < digits; start = ends[digit++]) {
        Size size = ends[digit] - start;
        if (size <= FEW_ROWS)
            continue;
        Rows from = NAME(from)(spare, start), to = NAME(from)(rows, start);
        NAME(insertion_sort)(NAME(from)(spare, done), NAME(from)(rows, done), start - done);
        done = ends[digit];
        if (TAKES_TWO_DIGITS(shift, size)) {
            Key lowest = least + ((Key)digit << shift);
            NAME(two_digits)(from, cached, to, size, lowest, shift, ends + digits);
            continue;
        }
        NAME(radix_sort)(from, to, cached, size, ends + digits);
        memcpy(to.keys, from.keys, size * sizeof(Key));
        if (to.weights)
            memcpy(to.weights, from.weights, size * sizeof(double));
    }
    NAME(insertion_sort)(NAME(from)(spare, done), NAME(from)(rows, done), count - done);
}

static int NAME(sort)(Key *scores, double *weights, Size count)
{
    /* A level takes at least five bits off the span, as it has over FEW_ROWS rows. */
    Size *ends = malloc((KEY_BITS / 5 + 3) * sizeof(Size) << DIGIT_BITS);
    Size room = count + MIN(count, ROWS_IN_CACHE);
    Rows rows = {scores, weights}, spare = {allocate(room * sizeof(Key)), NULL};
    spare.weights = weights ? allocate(room * sizeof(double)) : NULL;
    int status = ends && spare.keys && (spare.weights || !weights) ? DONE : NO_MEMORY;
    if (status == DONE) {
        for (Size row = 0; row < count; row++)
            scores[row] = KEY_OF(scores[row] == SIGN ? 0 : scores[row]);
        if (count > FEW_ROWS)
            NAME(radix_sort)(rows, spare, NAME(from)(spare, count), count, ends);
        else
            NAME(insertion_sort)(rows, rows, count);
        for (Size row = 0; row < count; row++)
            scores[row] ^= ((scores[row] >> (KEY_BITS - 1)) - 1) | SIGN;
    }
    free(ends);
    free(spare.keys);
    free(spare.weights);
    return status;
}

static void NAME(merge)(const Score *a, Size a_count, const Score *b, Size b_count, Score *out)
{
    /* From both ends at once, as each step has to wait for the one before it. */
    Size i = 0, j = 0, last_i = a_count - 1, last_j = b_count - 1;
    while (i < last_i && j < last_j) {
        Size from_b = b[j] < a[i], last_from_a = b[last_j] < a[last_i];
        out[i + j] = b[j] < a[i] ? b[j] : a[i];
        out[last_i + last_j + 1] = a[last_i] > b[last_j] ? a[last_i] : b[last_j];
        i += 1 - from_b, j += from_b;
        last_i -= last_from_a, last_j -= 1 - last_from_a;
    }
    while (i <= last_i || j <= last_j) {
        Size from_b = i > last_i || (j <= last_j && b[j] < a[i]);
        out[i + j] = from_b ? b[j] : a[i];
        i += 1 - from_b, j += from_b;
    }
}

static inline void NAME(count_below)(Score score, const Score *restrict keys, int with_ties,
                                     Key *restrict below)
{
    KEEP_AS_LOOP
    for (int key = 0; key < IN_STEP; key++)
        below[key] += with_ties ? score <= keys[key] : score < keys[key];
}

static void NAME(rank)(const Score *scores, Size count, const Score *keys, Size key_count,
                       int with_ties, Size *out)
{
#define BELOW(score, key) (with_ties ? (score) <= (key) : (score) < (key))
    /* Several keys are searched for in step, so that none waits for another's comparisons. */
    for (Size start = 0, at = 0, reach = 1; start < key_count; start += IN_STEP) {
        Size size = MIN(IN_STEP, key_count - start), *found = out + start;
        const Score *own = keys + start;
        if (size == IN_STEP && at + NEARBY < count && !BELOW(scores[at + NEARBY], own[size - 1])) {
            /* So few scores lie among these keys that vectors compare each with them all. */
            Key below[IN_STEP] = {0};
            Size first = at;
            for (; at < first + NEARBY && BELOW(scores[at], own[IN_STEP - 1]); at++)
                NAME(count_below)(scores[at], own, with_ties, below);
            for (Size key = 0; key < IN_STEP; key++)
                found[key] = first + below[key];
            continue;
        }
        while (at + reach < count && BELOW(scores[at + reach - 1], own[size - 1]))
            reach *= 2;
        for (Size key = 0; key < size; key++)
            found[key] = at;
        for (reach = MIN(reach, count - at); reach > 1; reach -= reach / 2)
            for (Size key = 0; key < size; key++)
                found[key] += BELOW(scores[found[key] + reach / 2 - 1], own[key]) * (reach / 2);
        for (Size key = 0; reach && key < size; key++)
            found[key] += BELOW(scores[found[key]], own[key]);
        reach = 2 * (found[size - 1] - at) + 1;
        at = found[size - 1];
    }
#undef BELOW
}

typedef struct {
    Score low, high;
    uint32_t counts[2];
} NAME(Bin);
#define Bin NAME(Bin)

static inline Key NAME(slot_of)(Score score, Key least, Key most, int shift)
{
    Key bits, key;
    score += 0; /* -0.0 becomes 0.0. */
    memcpy(&bits, &score, sizeof bits);
    key = MIN(KEY_OF(bits), most);
    return (key - MIN(key, least)) >> shift;
}

/* A score's bin is found from the top bits of its key, its slot, which leave few to choose from. */
static Size NAME(count_in_bins)(const Score *low, const Score *high, Size count,
                                const uint8_t *positive, const Score *scores, Size rows,
                                double *counts, Size *rest)
{
    /* A score far below the rest, such as 0 or -999, is not allowed to make the slots coarse. */
    Key least = NAME(slot_of)(low[count / 64], 0, ~(Key)0, 0);
    Key most = NAME(slot_of)(low[count - 1], 0, ~(Key)0, 0);
    if (most < least)
        return MISMATCH;
    int shift = bit_length((most - least) >> SLOT_BITS);
    Bin *bins = malloc((count + 2) * sizeof(Bin)); /* The first and the last hold no score. */
    uint32_t *firsts = calloc((1 << SLOT_BITS) + 1, sizeof(uint32_t));
    Size missed = bins && firsts ? 0 : NO_MEMORY;
    if (missed == NO_MEMORY)
        goto end;
    bins[0] = bins[count + 1] = (Bin){NAN, NAN, {0, 0}};
    for (Size bin = 0; bin < count; bin++) {
        bins[bin + 1] = (Bin){low[bin], high[bin], {0, 0}};
        firsts[NAME(slot_of)(low[bin], least, most, shift) + 1]++;
    }
    for (Size slot = 0; slot < 1 << SLOT_BITS; slot++) /* The last bin to begin before each slot. */
        firsts[slot + 1] += firsts[slot];

    /* Each step is taken for a block of rows, so that their misses of the cache overlap. */
    for (Size start = 0; start < rows; start += BLOCK) {
        const Score *own = scores + start;
        uint32_t size = MIN(BLOCK, rows - start), slots[BLOCK], found[BLOCK], crowded[BLOCK];
        uint32_t to_search = 0;
        for (Size row = 0; row < size; row++)
            slots[row] = NAME(slot_of)(own[row], least, most, shift);
        for (Size row = 0; row < size; row++) {
            found[row] = firsts[slots[row]];
            crowded[to_search] = row;
            to_search += firsts[slots[row] + 1] - found[row] > 1;
        }
        while (to_search--) {
            uint32_t row = crowded[to_search], reach = firsts[slots[row] + 1] - found[row];
            for (; reach > 1; reach -= reach / 2)
                found[row] += (bins[found[row] + reach / 2].low <= own[row]) * (reach / 2);
        }
        for (Size row = 0; row < size; row++)
            found[row] += bins[found[row] + 1].low <= own[row];
        for (Size row = 0; row < size; row++) {
            if (own[row] <= bins[found[row]].high)
                bins[found[row]].counts[positive[start + row] == 0]++;
            else
                rest[missed++] = start + row;
        }
    }
    for (Size bin = 0; bin < count; bin++) {
        counts[bin] += bins[bin + 1].counts[0];
        counts[count + bin] += bins[bin + 1].counts[1];
    }
end:
    free(bins);
    free(firsts);
    return missed;
}

static int NAME(add_to_cells)(const double *grid, Size cuts, const Size *below, const Score *scores,
                              const double *mass, Size rows, double *low, double *high, double *sums)
{
    for (Size row = 0; row < rows; row++) {
        if ((size_t)below[row] >= (size_t)cuts)
            return MISMATCH;
        double score = scores[row];
        Size cell = 2 * below[row] + (grid[below[row]] == score);
        low[cell] = MIN(score, low[cell]);
        high[cell] = score > high[cell] ? score : high[cell];
        sums[cell] += mass ? mass[row] : 1;
    }
    return DONE;
}

/* Copy scores, and say whether none is NaN. */
static int NAME(copy_numbers)(const Score *scores, Size rows, Score *out)
{
    int has_nan = 0;
    for (Size row = 0; row < rows; row++) {
        has_nan |= scores[row] != scores[row];
        out[row] = scores[row];
    }
    return !has_nan;
}

#undef TAKES_TWO_DIGITS
#undef Bin
#undef Rows
#undef KEY_OF
#undef SIGN
#undef KEY_BITS
