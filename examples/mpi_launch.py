"""Train on as many processes as the launcher starts. `make demo` leaves the files in build/demo.

    mpirun -n 2 python mpi_launch.py digits.onnx train.npz test.npz trained.onnx

It runs without mpirun too.
"""

import argparse

import abele


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a classifier on all ranks.")
    for name in "model", "train", "test", "output":
        parser.add_argument(name)
    args = parser.parse_args()

    job = abele.join()
    session = abele.Session(args.model, "cross-entropy", abele.Adam(lr=3e-3))
    # Each batch is divided among the ranks, which then average their gradients.
    session.fit(args.train, epochs=5, batch_size=64)
    accuracy = session.score(args.test).accuracy
    if job.rank == 0:
        session.save(args.output)
        print(f"wrote {args.output}; ranks: {job.size}; test accuracy {accuracy:.2%}")


if __name__ == "__main__":
    main()
