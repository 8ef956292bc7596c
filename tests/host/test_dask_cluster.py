from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "dask_stencil.py"


def test_a_cluster_matches_one_process_and_each_worker_compiles_once(run_script):
    definitions = EXAMPLE.read_text().partition("if __name__")[0]
    words = run_script(
        definitions
        + """
def count_compilations(dask_worker):
    from lanewise.backends.cpu.device import CpuDevice

    original, dask_worker.compilations = CpuDevice._compile, 0

    def counted(*args, **kwargs):
        dask_worker.compilations += 1
        return original(*args, **kwargs)

    CpuDevice._compile = counted

def report(dask_worker):
    from lanewise import environment

    return dask_worker.compilations, environment.num_threads()

if __name__ == "__main__":
    from lanewise import environment

    image = np.random.default_rng(5).random((301, 257), np.float32)
    threads = environment.num_threads()
    with local_cluster(2) as cluster, Client(cluster) as client:
        client.run(count_compilations)
        results = [blur_in_chunks(image, chunk).compute() for chunk in (64, 100)]
        compilations, worker_threads = zip(*client.run(report).values())
        print(max(compilations), *worker_threads, environment.num_threads() == threads)
    padded = np.pad(image.astype("f8"), RADIUS, "edge")
    expected = np.lib.stride_tricks.sliding_window_view(padded, (5, 5)).mean((2, 3))
    print(all(np.array_equal(result, blur(image)) for result in results))
    print(np.allclose(results[0], expected, rtol=1e-5))
""",
        LANEWISE_NUM_THREADS="",
    )
    assert words == ["1", "1", "1", "True", "True", "True"]
