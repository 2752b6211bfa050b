/* The kernels of the join, with the checks of their arguments. plain_ids.py says what each must do. */

#ifdef __GNUC__
#define FETCH(place) __builtin_prefetch(place)
#else
#define FETCH(place)
#endif

/* A large table is not in the cache, so its reads are asked for this many rows early. */
enum { ROWS_AHEAD = 32 };

static uint64_t mixed(uint64_t word, int lane)
{
    static const uint64_t odd[2] = {0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93};
    word = (word ^ word >> 32) * odd[lane];
    word = (word ^ word >> 32) * odd[1 - lane];
    return word ^ word >> 32;
}

static uint64_t word_of(const uint8_t *text, Size length)
{
    uint64_t word = 0;
    for (Size at = 0; at < length; at++)
        word |= (uint64_t)text[at] << 8 * at;
    return word;
}

static void hash_text(const uint8_t *text, Size length, uint64_t *high, uint32_t *low)
{
    uint64_t number = 0, first = mixed(length + 1, 0), second = mixed(length + 1, 1);
    Size digits = 0;
    if (length < 20 && (length == 1 || (length && text[0] != '0')))
        while (digits < length && (unsigned)(text[digits] - '0') < 10)
            number = 10 * number + (text[digits++] - '0');
    if (digits && digits == length) {
        *high = mixed(number, 0), *low = 0;
        return;
    }
    for (; length > 0; text += 8, length -= 8) {
        uint64_t word = length >= 8 ? word_of(text, 8) : word_of(text, length);
        first = mixed(first + word, 0), second = mixed(second + word, 1);
    }
    *high = first, *low = (uint32_t)second;
}

static PyObject *hash_ids(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { OFFSETS, TEXT, HIGH, LOW };
    Py_buffer b[4];
    if (!PyArg_ParseTuple(arguments, "y*y*w*w*", b, b + 1, b + 2, b + 3))
        return NULL;
    const int32_t *offsets = b[OFFSETS].buf;
    Size row = 0, rows = b[HIGH].len / 8;
    if (b[LOW].len != 4 * rows || b[OFFSETS].len != 4 * (rows + 1) || offsets[0] < 0)
        return finish(MISMATCH, b, 4);
    Py_BEGIN_ALLOW_THREADS
    for (; row < rows && offsets[row] <= offsets[row + 1] && offsets[row + 1] <= b[TEXT].len; row++)
        hash_text((const uint8_t *)b[TEXT].buf + offsets[row], offsets[row + 1] - offsets[row],
                  (uint64_t *)b[HIGH].buf + row, (uint32_t *)b[LOW].buf + row);
    Py_END_ALLOW_THREADS
    return finish(row == rows ? DONE : MISMATCH, b, 4);
}

typedef struct {
    uint32_t *slots;
    const uint64_t *high;
    const uint32_t *low;
    uint64_t size, ids;
    uint32_t place_bits;
} IdTable;

/* Take the buffers of the slots and the two words, and say whether they fit each other. */
static int open_table(const Py_buffer *b, IdTable *table)
{
    *table = (IdTable){b[0].buf, b[1].buf, b[2].buf, b[0].len / 4, b[1].len / 8, 0};
    table->place_bits = (uint32_t)(((uint64_t)1 << bit_length(table->ids)) - 1);
    return b[2].len == 4 * (Size)table->ids && table->ids < table->size && table->size <= UINT32_MAX;
}

#define HOME(table, high) (((high) >> 32) * (table).size >> 32)
#define TAG(table, word) ((uint32_t)(word) & ~(table).place_bits)
#define PLACE(table, slot) ((Size)((slot) & (table).place_bits) - 1)
#define HOLDS(table, place, its_high, its_low) \
    ((uint64_t)(place) < (table).ids && (table).high[place] == (its_high) && (table).low[place] == (its_low))

/* Return the slot of an id, or the empty one at which the search for it ends. Without a low word,
 * the tag alone is compared. Only a table that index_ids did not make can be full, and give NULL.
 */
static inline uint32_t *probe(IdTable table, uint64_t high, const uint32_t *low)
{
    for (uint64_t at = HOME(table, high), left = table.size; left--;) {
        uint32_t slot = table.slots[at];
        if (!slot || (TAG(table, slot) == TAG(table, high)
                      && (!low || HOLDS(table, PLACE(table, slot), high, *low))))
            return table.slots + at;
        at = at + 1 < table.size ? at + 1 : 0;
    }
    return NULL;
}

static PyObject *index_ids(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { SLOTS, HIGH, LOW, IS_REPEAT };
    Py_buffer b[4];
    IdTable table;
    if (!PyArg_ParseTuple(arguments, "w*y*y*w*", b, b + 1, b + 2, b + 3))
        return NULL;
    Size rows = b[IS_REPEAT].len;
    uint8_t *is_repeat = b[IS_REPEAT].buf;
    if (!open_table(b, &table) || rows != (Size)table.ids)
        return finish(MISMATCH, b, 4);
    Py_BEGIN_ALLOW_THREADS
    memset(table.slots, 0, b[SLOTS].len);
    for (Size row = 0; row < rows; row++) {
        FETCH(table.slots + HOME(table, table.high[MIN(row + ROWS_AHEAD, rows - 1)]));
        uint32_t *slot = probe(table, table.high[row], table.low + row);
        if (!(is_repeat[row] = *slot != 0))
            *slot = TAG(table, table.high[row]) | (uint32_t)(row + 1);
    }
    Py_END_ALLOW_THREADS
    return finish(DONE, b, 4);
}

static Size place_of(IdTable table, uint64_t high, const uint32_t *low)
{
    const uint32_t *slot = probe(table, high, low);
    return slot ? PLACE(table, *slot) : -1;
}

static PyObject *find_ids(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { HIGH = 3, LOW, PLACES };
    Py_buffer b[6];
    IdTable table;
    if (!PyArg_ParseTuple(arguments, "y*y*y*y*y*w*", b, b + 1, b + 2, b + 3, b + 4, b + 5))
        return NULL;
    const uint64_t *high = b[HIGH].buf;
    const uint32_t *low = b[LOW].buf;
    Size *places = b[PLACES].buf, rows = b[HIGH].len / 8;
    if (!open_table(b, &table) || b[LOW].len != 4 * rows || b[PLACES].len != rows * (Size)sizeof(Size))
        return finish(MISMATCH, b, 6);
    Py_BEGIN_ALLOW_THREADS
    /* The first loop guesses by the tags, so that the second knows which ids to fetch. */
    for (Size row = 0; row < rows; row++) {
        FETCH(table.slots + HOME(table, high[MIN(row + ROWS_AHEAD, rows - 1)]));
        places[row] = place_of(table, high[row], NULL);
    }
    for (Size row = 0; row < rows; row++) {
        Size coming = places[MIN(row + ROWS_AHEAD, rows - 1)];
        if ((uint64_t)coming < table.ids) {
            FETCH(table.high + coming);
            FETCH(table.low + coming);
        }
        if (places[row] >= 0 && !HOLDS(table, places[row], high[row], low[row]))
            places[row] = place_of(table, high[row], low + row);
    }
    Py_END_ALLOW_THREADS
    return finish(DONE, b, 6);
}
