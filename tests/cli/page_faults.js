/* Lists the texts of a page that are out of view, too small or too faint. It is sent as one line. */
function (width) {
  const channels = (colour) => colour.match(/[\d.]+/g).map(Number);
  const luminance = (colour) => {
    const linear = (value) => (value <= 10 ? value / 3294 : ((value / 255 + 0.055) / 1.055) ** 2.4);
    const [red, green, blue] = channels(colour).map(linear);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  };
  const ground = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return channels(colour)[3] === 0 ? ground(element.parentElement) : colour;
  };
  const faults = [];
  if (innerWidth !== width || document.documentElement.scrollWidth > width) faults.push("it scrolls sideways");
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const { data, parentElement } = texts.currentNode;
    const range = document.createRange();
    range.selectNode(texts.currentNode);
    const box = range.getBoundingClientRect();
    if (!data.trim() || !box.height) continue;
    const style = getComputedStyle(parentElement);
    const [dark, light] = [style.color, ground(parentElement)].map(luminance).sort((a, b) => a - b);
    if (box.left < 0 || box.right > width) faults.push("out of view: " + data);
    if (parseFloat(style.fontSize) < 12 || box.height < 12) faults.push("small: " + data);
    if ((light + 0.05) / (dark + 0.05) < 4.5) faults.push("faint: " + data);
  }
  return faults;
}
