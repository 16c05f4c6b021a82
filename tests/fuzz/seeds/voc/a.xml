<annotation>
<size><width>8</width><height>6</height></size>
<object><name>cat</name><difficult>1</difficult>
<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes>
<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>4.5</ymax></bndbox></object>
<object><name>dog</name><polygon><pt><x>1</x><y>2</y></pt><x1>4</x1><y1>5</y1></polygon></object>
</annotation>
