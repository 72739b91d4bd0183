import pytest

from hpccpm import InputError
from hpccpm.job.definition import load_job
from hpccpm.yaml_files import read_yaml

HEAD = "analysis: cpm\ncohort: cohort.zarr\noutput: out\n"
JOB = HEAD + "target: score\n"
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


def load(tmp_path, text):
    (tmp_path / "cohort.zarr").mkdir(exist_ok=True)
    (tmp_path / "job.yaml").write_text(text)
    return load_job(tmp_path / "job.yaml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JOB + "permutatoins: 10", "'permutatoins' is not a setting. Did you mean 'permutations'"),
        (JOB + "cv: 5\ncv: 10", "'cv' is given twice, on lines 5 and 6"),
        (JOB + "permutations: -1", "permutations=-1 is not valid"),
        (JOB + "\tcv: 5", "line 5 is not valid YAML"),
        (JOB + "seed: !!python/name:os.getpid", "line 5 is not valid YAML"),
        (HEAD, "'target' is required"),
        (JOB.replace("cpm", "cmp"), "no analysis 'cmp'. Did you mean 'cpm'"),
        (JOB.replace("output", "ouput"), "'output' is required.*Is 'ouput' a misspelling"),
        (JOB.replace("cohort.zarr", "cohrot.zarr"), "does not exist.*Did you mean 'cohort.zarr'"),
        (JOB.replace("cohort.zarr", "3"), "cohort=3 is not valid"),
        ("", "expected lines of `key: value`"),
        (LAUGHS, "aliases expand"),
        ("#" * 2_000_000, "over 1 MB"),
        (JOB + "steps: [a, b]", "under `steps:`"),
        (JOB + "sede: 1\nsteps: {a: {}}", "no step has a setting 'sede'. Did you mean 'seed'"),
        (JOB + "steps: {a: {cv: 5, treshold: 0.1}}", "step a: 'treshold' is not a setting"),
        (JOB + "steps: {../a: {}}", "a step's name is a folder's"),
        (JOB + "steps: {a: {}, A: {}}", "letter case"),
        (JOB + "steps: {a: {output: b}}", "no 'output' of its own"),
        (JOB + "steps: {a: {cohort: b}, b: {}}", "step a: cohort='b' names a step that has not run yet"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, message):
    with pytest.raises(InputError, match=f"job.yaml: .*{message}"):
        load(tmp_path, text)


def test_paths_start_from_the_job_file_and_steps_override_the_defaults(tmp_path):
    job = load(tmp_path, JOB + "seed: 3\nsteps:\n  first: {}\n  second:\n    seed: 4\n")
    assert [(step.folder, step.keys["seed"]) for step in job.steps] == [
        (tmp_path / "out" / "first", 3),
        (tmp_path / "out" / "second", 4),
    ]
    assert job.steps[0].keys["cohort"].path == tmp_path / "cohort.zarr"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_are_read_as_people_mean_them(tmp_path, encoding):
    lines = ["site: NO", "time: 12:00:00", "id: 0051", "wave: 1_2", "p: 1e-3", "n: 10_000", "day: 2020-01-02"]
    (tmp_path / "a.yaml").write_bytes("\r\n".join([*lines, "on: true", "âge:"]).encode(encoding))
    assert read_yaml(tmp_path / "a.yaml") == {
        **{"site": "NO", "time": "12:00:00", "id": "0051", "wave": "1_2", "day": "2020-01-02"},
        **{"p": 0.001, "n": 10000, "on": True, "âge": None},
    }
