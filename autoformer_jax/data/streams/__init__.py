"""Windows that are read as training needs them, from corpora and from a user's own series.

`building` turns tables into records in `shards`, which a manifest lists. `corpus`, `own_series` and
`synthetic` are the kinds of `Source`. A `Sampler` says which windows a source has, `Chunks` reads
and pads their rows, and `Stream` mixes, reads and cuts through grain. Chunks lie end to end as a
table's series do, so the same preprocessor and `cut_windows` serve. A `StreamedDataset` is a
`Dataset` whose series are its sampled held-out windows, so scoring, plots and calibration know no
stream.

A source's training windows, series after series, are divided into a partition for each position in
the batch, and a position draws from its partition at random. So a batch comes from all over the
corpus, and a host, which makes only its own positions, reads only its own part. Partitions end at a
series' end where one is near, which can give a series up to twice its share if there are few. Where
a partition ends within a series, two hosts may read the few records at that border. Each host also
reads the scored sample and the line's windows, once. In a sweep, each host reads the whole batches
of its own members.

One read gives a position its windows for four steps, from a stretch of two windows' length. A
window with no observed target in its context or its horizon is passed over. A batch depends on the
seed and the step alone, so a checkpoint needs no state of the reader.
"""
