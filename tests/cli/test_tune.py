"""tune on a device, real or simulated."""

from support import ToolTest, main, skip_without_a_gpu

LAYER = ("--n", 64, "--k", 128, "--backend", "mma")


class Tune(ToolTest):
    uses_device = True

    def timed(self, *arguments: object) -> list[int]:
        return [row["m"] for row in self.json("tune", *LAYER, "--dry-run", *arguments)["rows"]]

    def test_a_bucket_is_timed_at_its_top(self) -> None:
        self.assertEqual(self.timed("--m", "3,2,9"), [8, 16])

    def test_exact_m_takes_the_largest_given_in_each_bucket(self) -> None:
        self.assertEqual(self.timed("--exact-m", "--m", "3,2,9"), [3, 9])
        self.assertEqual(self.timed("--exact-m", "--m", "5..10"), [8, 10])

    def test_buckets_are_those_of_the_backend_that_the_target_gets(self) -> None:
        rows = self.json("tune", "--n", 16, "--k", 8, "--m", 1025, "--dry-run")["rows"]
        on_hopper = self.json("doctor")["gpus"][0]["arch"] == "sm_90a"
        self.assertEqual([row["m"] for row in rows], [1088 if on_hopper else 1056])

    def test_the_winner_is_stored_for_its_whole_bucket(self) -> None:
        self.environment["QKILN_CACHE"] = str(self.folder / "own.db")
        (row,) = self.json("tune", *LAYER, "--exact-m", "--m", 3)["rows"]
        (stored,) = self.json("cache", "list")["tuning"]
        self.assertEqual((stored["m"], stored["plan"]), (8, row["plan"]))


if __name__ == "__main__":
    skip_without_a_gpu()
    main()
