//! Programs that save over a finished file, by replacing it whole.

use super::run;

#[test]
fn everyday_tools_work() {
    let script = "printf 'c\\nb\\na\\n' >f; echo d | tee -a $B/f >/dev/null; sort -o f f; sed -i s/a/A/ $B/f
        gzip f; gunzip $B/f.gz; tar czf t.tgz f; rm f; tar xzf $B/t.tgz; install -m 755 f g; cat $B/g";
    assert_eq!(run(script), "A\nb\nc\nd\n");
}

#[test]
fn a_workbook_is_saved_and_then_saved_over_from_either_mount() {
    let script = r#"python3 - <<'END'
import os, openpyxl
a, b = "book.xlsx", os.environ["B"] + "/book.xlsx"

def show(path):
    sheet = openpyxl.load_workbook(path).active
    print(sheet.max_row, sheet["B1"].value)

book = openpyxl.Workbook()
for n in range(500):
    book.active.append([n, "first"])
book.save(a)
show(b)

book = openpyxl.load_workbook(a)
book.active["B1"] = "longer"
book.active.append([500])
book.save(a)
show(b)

book = openpyxl.load_workbook(b)
book.active["B1"] = "shorter"
book.active.delete_rows(3, 499)
book.save(b)
show(a)
END"#;
    assert_eq!(run(script), "500 first\n501 longer\n2 shorter\n");
}

/// The swap file is copied while vim has it open, which gives what a crash would have left.
#[test]
fn vim_saves_a_file_and_keeps_a_swap_file_that_recovers_it() {
    let script = r#"echo one >f; edit() { vim -N -u NONE -i NONE -es "$@"; }
        edit -c 'set updatecount=200' -c 'e f' -c s/one/two/ -c preserve -c s/two/unsaved/ -c preserve \
            -c '!cp $B/.f.swp $LOCAL/f.swp' -c s/unsaved/saved/ -c wq
        cat $B/f; ls -A $B/
        edit -c 'recover $LOCAL/f.swp' -c 'wq! $LOCAL/recovered' >&2; cat $LOCAL/recovered"#;
    assert_eq!(run(script), "saved\nf\nunsaved\n");
}

/// A child inherits the descriptor, and closes it when it starts or when it exits. Either is a flush.
#[test]
fn a_replacement_survives_its_writer_running_a_child() {
    let script = r#"python3 - <<'END'
import os, pathlib, random, subprocess
other = pathlib.Path(os.environ["B"], "f")
old = random.Random(0).randbytes(300_000)

for size in 100_000, 300_000, 400_000, 900_000:
    for inherited in False, True:
        other.write_bytes(old)
        new = random.Random(size).randbytes(size)
        fd = os.open("f", os.O_WRONLY | os.O_CREAT)
        assert os.write(fd, new[: size // 2]) == size // 2
        subprocess.run(["true"], check=True, pass_fds=[fd] if inherited else [])
        if size // 2 < len(old):
            assert other.read_bytes() == old, ("half a replacement shows", size, inherited)
        assert os.write(fd, new[size // 2 :]) == size // 2
        os.ftruncate(fd, size)
        os.close(fd)
        assert other.read_bytes() == new, (size, inherited)
END"#;
    run(script);
}
