"""Writes a PDF and a .docx to `papers`."""

import pathlib
import zipfile

text = "BT /F 12 Tf 72 720 Td (The walrus report) Tj ET"
objects = [
    "<</Type/Catalog/Pages 2 0 R>>",
    "<</Type/Pages/Kids[3 0 R]/Count 1>>",
    "<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 4 0 R/Resources<</Font<</F 5 0 R>>>>>>",
    f"<</Length {len(text)}>>\nstream\n{text}\nendstream",
    "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    "<</Title(Arctic Census)>>",
]
pdf, table = "%PDF-1.4\n", "xref\n0 7\n0000000000 65535 f \n"
for number, body in enumerate(objects, 1):
    table += f"{len(pdf):010} 00000 n \n"
    pdf += f"{number} 0 obj\n{body}\nendobj\n"
pathlib.Path("papers/report.PDF").write_text(
    f"{pdf}{table}trailer\n<</Size 7/Root 1 0 R/Info 6 0 R>>\nstartxref\n{len(pdf)}\n%%EOF\n"
)


def part(root, *runs):
    text = "".join(f"<w:r><w:t>{run}</w:t></w:r>" for run in runs)
    names = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    return f'<w:{root} xmlns:w="{names}"><w:p>{text}</w:p></w:{root}>'


with zipfile.ZipFile("papers/letter.docx", "w", zipfile.ZIP_DEFLATED) as docx:
    docx.writestr("word/document.xml", part("document", "Dear nar", "whal"))
    docx.writestr("word/header1.xml", part("hdr", "Confidential"))
    docx.writestr("word/footer2.xml", part("ftr", "Harbour Road"))
