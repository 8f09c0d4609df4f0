//! Programs that seek back in a file, or map it, while they make it.

use super::run;

#[test]
fn archivers_go_back_to_their_headers() {
    let script = "mkdir tree; seq 50000 >tree/text; noise 1 1500000 >tree/noise; : >tree/empty
        zip -qr zip.zip tree; unzip -q $B/zip.zip -d $LOCAL/zip
        python3 -m zipfile -c python.zip tree; unzip -q $B/python.zip -d $LOCAL/python
        7z a tree.7z tree; 7z x -o$LOCAL/7z $B/tree.7z
        for archiver in zip python 7z; do diff -r tree $LOCAL/$archiver/tree; done";
    run(script);
}

#[test]
fn arrays_are_saved_as_npz_hdf5_and_safetensors() {
    let script = r#"python3 - <<'END'
import os, h5py, numpy, safetensors.numpy
b = os.environ["B"]
arrays = {"weights": numpy.random.default_rng(1).random((600, 500)), "steps": numpy.arange(77)}

numpy.savez("plain.npz", **arrays)
numpy.savez_compressed("packed.npz", **arrays)
safetensors.numpy.save_file(arrays, "model.safetensors")
with h5py.File("run.h5", "w") as file:
    file["steps"] = arrays["steps"]
    weights = file.create_dataset("weights", (0, 500), "f8", maxshape=(None, 500))
    for end in range(100, 601, 100):
        weights.resize(end, axis=0)
        weights[end - 100 :] = arrays["weights"][end - 100 : end]
        file.attrs["rows"] = end
        file.flush()

hdf5 = h5py.File(f"{b}/run.h5")
assert hdf5.attrs["rows"] == 600
tensors = safetensors.numpy.load_file(f"{b}/model.safetensors")
for found in numpy.load(f"{b}/plain.npz"), numpy.load(f"{b}/packed.npz"), tensors, hdf5:
    for name, array in arrays.items():
        numpy.testing.assert_array_equal(found[name][:], array)
END"#;
    run(script);
}

#[test]
fn numpy_memmap_keeps_its_stores_however_the_program_lets_go() {
    let script = r#"python3 - <<'END'
import os, numpy
expected = numpy.zeros((700, 301), "i8")
expected[:, 7] = expected[-1, -1] = 9
expected[100:400] = numpy.arange(301)
expected.tofile(os.environ["LOCAL"] + "/expected")

def fill(name):
    mapped = numpy.memmap(name, "i8", "w+", shape=expected.shape)
    mapped[:, 7] = mapped[-1, -1] = 9
    mapped[100:400] = numpy.arange(301)
    return mapped

def check(name):
    found = numpy.memmap(os.environ["B"] + "/" + name, "i8", "r", shape=expected.shape)
    numpy.testing.assert_array_equal(found, expected)

flushed = fill("flushed")
flushed.flush()
check("flushed")

dropped = fill("dropped")
del dropped
check("dropped")

held_to_the_end = fill("held")
END
        cmp $LOCAL/expected $B/held"#;
    run(script);
}

/// With `faststart`, ffmpeg moves all that it wrote, reading it through a second handle.
#[test]
fn ffmpeg_writes_what_it_would_on_a_local_disk() {
    let script = "encode() { ffmpeg -nostdin -v error -f lavfi -i \"$@\"; }
        for place in . $LOCAL; do
            encode testsrc=duration=2 -c:v mpeg4 -movflags +faststart $place/video.mp4
            encode sine=duration=2 $place/sound.wav
        done
        cmp $LOCAL/video.mp4 $B/video.mp4; cmp $LOCAL/sound.wav $B/sound.wav";
    run(script);
}

#[test]
fn a_toolchain_builds_a_program_that_runs() {
    let script = r#"echo 'const char *word(void) { return "ran"; }' >word.c
        echo 'int spare(void) { return 1; }' >spare.c
        echo 'int puts(const char *); const char *word(void); int main(void) { puts(word()); }' >main.c
        cc -S word.c; as word.s -o word.o; cc -g -c main.c spare.c
        ar rcs libword.a spare.o; ar rs libword.a word.o; ar t $B/libword.a
        ld -r main.o libword.a -o all.o; cc all.o -o main; $B/main
        strip main; says 'no symbols' nm $B/main; $B/main
        cc -shared -fPIC word.c -o libword.so; cc main.o -L. -lword -o main; LD_LIBRARY_PATH=$B $B/main"#;
    assert_eq!(run(script), "spare.o\nword.o\nran\nran\nran\n");
}

#[test]
fn disk_images_are_made() {
    let script = "mkdir $LOCAL/tree; noise 1 300000 >$LOCAL/tree/f
        mkfs.ext4 -q -d $LOCAL/tree new.img 16M
        truncate -s 16M sparse.img; mkfs.ext4 -q -d $LOCAL/tree sparse.img
        for image in $B/new.img $B/sparse.img; do
            e2fsck -fn $image; debugfs -R 'cat f' $image | cmp - $LOCAL/tree/f
        done
        qemu-img create -f qcow2 -b new.img -F raw overlay.qcow2
        qemu-img check $B/overlay.qcow2; qemu-img compare $B/overlay.qcow2 $B/new.img";
    run(script);
}
