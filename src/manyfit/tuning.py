"""Every constant that is there for speed or memory. Changing one changes no promised digit.

They were tuned on x86 CPUs, by `scripts/bench`. The thresholds of accuracy are in `solvers/tolerances.py`.
"""

# Cutting a batch. A chunk is one call of a compiled program, which loops over blocks of fits.
BLOCK_BYTES = 2**18  # A block stays inside a core's own cache.
LONGEST_BLOCK = 256  # Fits. More gain nothing, and make small batches pay for the padding.
FEWEST_LANES = 64  # The compiler unrolls a shorter loop over fits instead of vectorising it.
CHUNK_BYTES = 2**24  # Enough to hide the cost of a call.
CHUNK_FITS = 2**14  # The same, for fits of few rows.
LONG_CHUNK_FITS = 2**17  # For windows, which are so small that setting a chunk up costs more than missing the cache.
CHUNK_ROWS = 2**18  # Of a long table, which is read in place only if it is longer than a chunk.
COPY_BYTES = 2**23  # What is copied for a chunk is then still in the shared cache when the program reads it.
ALL_THREADS_BYTES = 2**27  # The chunks of all threads together, so that memory does not grow with the cores.
SPREAD_SHARE = 4  # A batch of up to one part in this many of a chunk is not worth waking other threads for.
COMPILER_THREADS = 4  # The programs of one call, which are seldom more, compile side by side.
NARROW_ROW_BYTES = 256  # Blocks of narrower rows are filled a column at a time, and must stay in the nearest cache.
DEVICE_BYTES = 2**29  # Of a chunk, on an accelerator that does not tell its memory.
DEVICE_ROW_BYTES = DEVICE_BYTES // 16  # Of a chunk of a long table there: every thread has one in flight.
DEVICE_SHARE = 64  # Two chunks are in flight, each with temporaries of several times its size, beside the user's data.
SLOW = 8  # The time per byte of QR and of the losses. Their chunks are that much smaller, to spread and to stop soon.

# The fits in a block of small matrices, by the most working columns that it suits. Wider ones go one at a time.
SOLVER_LANES = {6: 256, 12: 128, 24: 64}
ITERATION_LANES = {4: 128, 24: 64}  # Each step reads the whole block again, so it should stay in the nearest cache.
EXACT_LANES = {16: 64}  # Pairs of floats take twice the memory.

# Buffers, which are reused because fresh pages cost more than a copy.
# A program maps up to three regions of memory for each 1,000 characters, and Linux aborts a process at 65,530.
KEPT_PROGRAM_TEXT = 12 * 10**6  # About 600 ordinary programs, or 45 of QR.
KEPT_OUTPUTS = 8  # Programs whose output buffers a thread keeps: enough for all the passes of one call.
KEPT_TABLE_BYTES = 2**24  # A larger table of group sums is given back.
KEPT_INPUT_BYTES = 5 * 2**22  # The largest ordinary chunk, and its padding.
BORROWED_BYTES, MANY_CHUNKS = 2**14, 3  # A smaller constant, or one for fewer chunks, is sooner copied than aligned.
STAGGER, FEWEST_STAGGERED = 8, 64  # Fits. Rows of a window a power of two apart would compete for one set of the cache.
FEW_INTEGERS = 2**16  # The most that are scanned to see whether they can be read as floats, which saves a program.
COPIED_FITS = 2**18  # One thread's share when the rows of windows are copied.
MANY_LINES = 8  # Reading whole lines of a strided batch wastes little if this many are wanted.
# A CPU fetches ahead down a column only if rows are short or are whole cache lines. Others are first read in order.
CACHE_LINE, SHORT_ROW_BYTES, CACHED_BYTES = 64, 96, 2**21

# Inside a user's `jit`, where each step costs more, since our compiler options do not apply.
TRACED_BLOCK_BYTES, TRACED_BLOCK_FITS = 2**21, 2048
FEW_BLOCKS = 4  # Not worth a loop.
REVISIT_BYTES = 2**24  # The rows of the fits that one turn of a later stage takes, which bounds its memory.
REVISIT_FITS, REVISIT_TURNS = 16, 256  # A turn takes at least that many fits, and that share of the batch.

# Sums over rows.
FUSED_VECTORISED, FUSED_IN_ORDER, FUSED_ON_ACCELERATOR = 11, 7, 6  # Columns whose products one pass keeps in registers.
TILE = 3  # Beyond those, three columns against three keep nine sums and their operands in 16 registers.
SAMPLE_ROWS = 16  # An origin from this many rows lies within about a quarter of a standard deviation of the mean.
SAMPLED_FROM = 128  # Rows. A CPU sums fewer, which are in its cache, sooner than it picks a sample out of them.
FEW_INPUTS = 4  # With no more, finding the rows in use anew for each column beats storing them.
UNROLLED_COLUMNS = 16  # A narrower matrix is taken apart into columns, which spares storing its transpose.
UNROLLED_MASK = 12  # Columns that are checked for gaps one by one. More are checked by one reduction.
# Sums longer than these are faster as a matrix product per fit: when they run across memory, and when along it.
LARGE_ACROSS_MEMORY, LARGE_ALONG_MEMORY = 32, 96
FEW_COEFFICIENTS = 6  # Up to this many, a gradient step is fastest as one pass that reads w once for all.
SCATTER_WIDTH = 4  # Adding whole vectors to a table takes less than half the time.
SLIDING_STRIDE = 4  # A sliding sum first adds rows this far apart, which reads whole vectors.

# Dense batches.
PEEKED_FITS, PEEKED_VALUES = 16, 2**14  # Enough to tell whether gaps are common, in a few microseconds.
GAPPY_SHARE = 8  # If more than one fit in this many has gaps, doing those twice costs more than a fast pass saves.
FEW_FITS, LITTLE_WORK = 32, 2**20  # QR takes this many fits, and rows times columns squared, in a millisecond or two.
SHARED_QR_FITS = 200  # If more than one fit in this many is in doubt, QR of a shared design is the cheaper cure.
TALL_BYTES = 2**23  # One fit beyond this is out of cache, and is spread over the cores in segments.
TALL_SEGMENT_BYTES = 2**17  # Such a segment is read twice, from cache.
HELD_BYTES = 2**27  # A fit in doubt beyond this takes exact sums, which never hold all its rows.
# Dropping the gaps before QR. Each length of the rows compiles a program, which takes about three seconds.
THINNED_ROWS, THINNED_ROWS_FOR_SEVERAL = 2**14, 2**25  # In all fits: enough to repay one more length, or several.
THINNING_GAIN = 3  # Rows are cut only to a third or less.
THINNED_BYTES = 2**24  # Copied at once.

# Groups, windows and chunks.
SHORTEST_PADDING, PADDING_GROWTH = 16, 4  # Rows are padded to few lengths, since each compiles a program.
SMALLEST_TABLE = 2**16  # Values in a table of group sums. Each larger power of two compiles a program.
SPAN_ROWS, SPAN_ROWS_PER_GROUP = 2**16, 8  # The least that repay a table of their own, and so a thread.
LONG_SPAN_ROWS = 2**22  # Longer stretches are split, so that threads finish together.
SEGMENT, LONG_SEGMENT = 64, 256  # Rows summed exactly at once: few enough to waste little on short fits, ...
LONG_FIT_ROWS = 2**12  # ... unless the fits have this many.
SEGMENTS_BYTES = 2**25  # The moments of all the segments that are held at once.
MERGED = 4  # Moments that one merge takes. More would waste work on short lists.
LEAF_ROWS = 32  # The shortest range in a tree of merges. Summing these costs about what a merge does.
LONGEST_DIRECT, MOST_OVERLAP = 128, 12  # Ranges this short, or that read a row this seldom, are sooner summed anew.
LENGTH_STEP = 128  # Their padded lengths double up to this, and then grow by it.
ROWS_PER_MERGE = 160  # A window's exact merges take as long as summing this many rows.
LEAST_SAVING = 2**25  # Rows times columns. Less would not repay compiling those merges.
MOST_PARTS = 16  # Taking windows in parts saves memory, but each part sums its first window anew.
LINE_TILES = 25  # In a block of straight lines. A power of two would crowd a few sets of the cache.
DEFERRED_WINDOWS = 2**18  # Fewer take too little time to repay a second program for their statistics.
DEFERRED_COLUMNS, DEFERRED_INPUTS = 3, 5  # With more, solving twice or copying the rows costs more than it saves.
DEFERRED_SHARE = 3  # If more than one window in this many is solved in full anyway, deferring saves no memory.
